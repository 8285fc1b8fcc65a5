"""Routing on any number of ranks, beside a layer that has all the experts on one rank."""

import functools
import os
import re

import mailfab
import numpy
import pytest
from kit import BACKEND, ROOT

EXPERTS, TOP_K, MAX_ROWS, WIDTH = 10, 3, 12, 20
# Compiling is slow, so on a GPU it is tested only on request, as by TEST_COMPILER=inductor.
COMPILER = os.environ.get("TEST_COMPILER")
compiles = (lambda test: test) if COMPILER else pytest.mark.cpu
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # starts no pool of workers


@pytest.fixture
def router(fabric):
    sizes = {"experts": EXPERTS, "top_k": TOP_K, "max_rows": MAX_ROWS, "width": WIDTH}
    with mailfab.Router(fabric, **sizes, dtype="float32", timeout=200) as opened:
        yield opened


def inputs_of(torch, rank, seed=0):
    """Rank 1 brings no rows at first."""
    random = torch.Generator().manual_seed(100 * seed + rank)
    count = 0 if (rank, seed) == (1, 0) else MAX_ROWS - rank - seed
    sides = ((count, WIDTH), (count, EXPERTS), (count, WIDTH))
    return [torch.randn(side, generator=random).to(BACKEND) for side in sides]


def all_experts(torch):
    return torch.randn(EXPERTS, WIDTH, WIDTH, generator=torch.Generator().manual_seed(7)).to(BACKEND) / 4


def plain_layer(torch, rows, logits, matrices):
    scores, ids = logits.sigmoid().topk(TOP_K)
    weights = 2.5 * scores / scores.sum(1, keepdim=True)
    return (torch.einsum("ti,tkio->tko", rows, matrices[ids]).tanh() * weights[..., None]).sum(1)


def apply_experts(routed, matrices):
    chosen = matrices[routed.experts.clamp(min=0)]
    if routed.starts is not None:
        return (routed.rows[:, :, None] * chosen).sum(1).tanh()
    each = (routed.rows[:, :, None, :, None] * chosen).sum(3).tanh()
    return (each * routed.weights[..., None]).sum(2)


def whole_layer(router, align):
    def layer(rows, logits, matrices):
        routed = router.dispatch(rows, *router.gate(logits, scale=2.5), align=align)
        return router.combine(routed, apply_experts(routed, matrices))

    return layer


def split_layer(router, align):
    """Two flights of the same rows, each with half of the weight."""

    def layer(rows, logits, matrices):
        ids, weights = router.gate(logits, scale=1.25)
        sent = [router.dispatch_send(rows, ids, weights, flight=flight) for flight in (0, 1)]
        routed = [router.dispatch_receive(one, align=align) for one in sent]
        answered = [router.combine_send(one, apply_experts(one, matrices)) for one in routed]
        out = rows.new_empty(rows.shape)
        router.combine_receive(answered[0], out=out)
        return out + router.combine_receive(answered[1])

    return layer


def check_gradients(torch, fabric, router, layer, seed):
    own = slice(router.first_expert, router.first_expert + router.local_experts)
    matrices = all_experts(torch).requires_grad_()
    for rank in range(fabric.ranks):
        rows, logits, slope = inputs_of(torch, rank, seed)
        plain = plain_layer(torch, rows.requires_grad_(), logits.requires_grad_(), matrices)
        plain.backward(slope)
        if rank == fabric.rank:
            expected = [plain.detach(), rows.grad, logits.grad]
    rows, logits, slope = inputs_of(torch, fabric.rank, seed)
    leaves = [leaf.requires_grad_() for leaf in (rows, logits, all_experts(torch)[own].clone())]
    out = layer(*leaves)
    out.backward(slope)
    got = [out.detach(), *(leaf.grad for leaf in leaves)]
    torch.testing.assert_close(got, [*expected, matrices.grad[own]], rtol=1e-4, atol=1e-4)
    assert router.check() == frozenset()


@pytest.mark.parametrize("align", [None, 4])
@pytest.mark.parametrize("make", [whole_layer, split_layer])
def test_results_and_gradients_match_a_plain_layer(torch, fabric, router, make, align):
    for seed in (0, 1):
        check_gradients(torch, fabric, router, make(router, align), seed)


@compiles
@pytest.mark.parametrize(("make", "align"), [(whole_layer, None), (split_layer, 4)])
def test_it_compiles_into_one_graph(torch, fabric, router, make, align):
    layer = torch.compile(make(router, align), fullgraph=True, backend=COMPILER or "aot_eager", dynamic=True)
    for seed in (1, 2):
        check_gradients(torch, fabric, router, layer, seed)


@compiles
def test_the_compiler_keeps_a_flight_whose_result_is_unused(torch, fabric, router):
    @torch.compile(fullgraph=True, backend="inductor")
    def step(rows, ids):
        routed = router.dispatch(rows, ids, fp8=True, align=2, scales_by_column=True)
        router.combine(routed, routed.scales)

    step(
        torch.ones(2, WIDTH, dtype=torch.bfloat16, device=BACKEND),
        torch.zeros(2, TOP_K, device=BACKEND).int(),
    )
    assert router.traffic(0) == mailfab.RouteTraffic(2, 2 * (WIDTH + 4 + 8 * TOP_K + 4), 2 * 4)


@pytest.mark.parametrize("recording", [False, True])
def test_the_cast_is_pytorchs_and_scales_may_lie_by_column(torch, fabric, recording):
    rows = (torch.randn(5, 256, generator=torch.Generator().manual_seed(1)) * 30).bfloat16()
    blocks = rows.float().view(5, 2, 128)
    peaks = blocks.abs().amax(2)
    cast = (blocks * torch.div(torch.tensor(448.0), peaks)[..., None]).to(torch.float8_e4m3fn).view(5, 256)
    ids = torch.full((5, 1), fabric.rank, device=BACKEND)
    sizes = {"experts": fabric.ranks, "top_k": 1, "max_rows": 6, "width": 256}
    with mailfab.Router(fabric, **sizes) as router, torch.set_grad_enabled(recording):
        routed = router.dispatch(rows.to(BACKEND), ids, fp8=True)
        values, scales = routed.rows[fabric.rank, :5], routed.scales[fabric.rank, :5].T.contiguous().T
        assert torch.equal(values.cpu().view(torch.uint8), cast.view(torch.uint8))
        assert torch.equal(scales.cpu(), peaks / 448)
        grouped = router.dispatch(values, ids, scales=scales, align=8, scales_by_column=True, flight=1)
        assert grouped.scales.stride(0) == 1 and torch.equal(grouped.scales[:5], scales)
        assert grouped.starts.tolist() == [0, 8] and grouped.experts[:8].tolist() == [0] * 5 + [-1] * 3


@pytest.mark.cpu
def test_numpy_answers_in_place_and_its_views_outlive_the_router(fabric, router):
    rows = numpy.arange(8 * WIDTH, dtype="int16").reshape(8, WIDTH)[::-2] + fabric.rank
    ids = numpy.array([[0, -1, -1], [-1, -1, -1], [9, 9, -1], [0, -1, 9]])
    routed = router.dispatch(numpy.asfortranarray(rows), ids)
    answers = router.answer_buffer(routed, WIDTH, "float32")
    answers[...] = routed.rows * (routed.weights.sum(2, keepdims=True))
    missing = numpy.ones(4, "int32")
    assert (router.combine(routed, answers, missing=missing) == rows * [[1], [0], [2], [2]]).all()
    assert not missing.any()
    before = routed.rows.copy()
    router.close()
    assert (routed.rows == before).all()
    with pytest.raises(mailfab.ClosedError):
        router.dispatch(rows, ids)


@pytest.mark.gpu
def test_cupy_arrays_are_routed_too(cupy, router):
    rows = cupy.arange(5 * WIDTH, dtype="float32").reshape(5, WIDTH)
    ids, weights = router.gate(cupy.asarray(numpy.random.default_rng(1).random((5, EXPERTS), "float32")))
    for align in (None, 2):
        routed = router.dispatch(rows, ids, weights, align=align)
        answers = routed.rows if align else routed.rows * routed.weights.sum(2, keepdims=True)
        numpy.testing.assert_allclose(router.combine(routed, answers).get(), rows.get(), rtol=1e-5)


def test_faults_are_raised_and_the_router_goes_on(torch, fabric, router):
    def step(count, bad_row=None):
        ids = torch.zeros(count, TOP_K, dtype=torch.int64, device=BACKEND)
        if bad_row is not None:
            ids[bad_row, 1] = EXPERTS
        routed = router.dispatch(torch.ones(count, WIDTH, device=BACKEND), ids, align=1)
        sums = router.combine(routed, routed.rows)
        router.check()
        return sums

    with pytest.raises(mailfab.ArgumentError, match="row 2 has the id 10"):
        step(3, bad_row=2)
    with pytest.raises(mailfab.LimitError, match="rank 0 brought 13 rows"):
        step(MAX_ROWS + (fabric.rank == 0))
    assert (step(2) == TOP_K).all()


@pytest.mark.parametrize("recording", [False, True])
def test_a_fault_hides_no_other_and_leaves_the_outputs_filled(torch, fabric, router, recording):
    count = MAX_ROWS + 1 if fabric.rank == fabric.ranks - 1 else 2
    ids = torch.zeros(count, TOP_K, dtype=torch.int32, device=BACKEND)
    ids[0, 0] = -5
    out, missing = torch.full((count, WIDTH), 9.0, device=BACKEND), torch.full_like(ids[:, 0], 9)
    with torch.set_grad_enabled(recording):
        routed = router.dispatch(torch.ones_like(out), ids, align=1)
        combine = functools.partial(router.combine, routed, routed.rows, out=out, missing=missing)
        faults = {}  # on a GPU they come in the order in which they became known
        for call in combine, router.check, router.check:
            try:
                call()
            except mailfab.Error as error:
                faults[type(error)] = str(error)
    assert "brought 13 rows" in faults[mailfab.LimitError]
    if count == 2:
        assert out[:, 0].tolist() == [2, 3] and not missing.any()
        assert "row 0 has the id -5" in faults[mailfab.ArgumentError]
    else:
        assert not out.any() and (missing == 7).all()


@pytest.mark.parametrize("odd", [{"dtype": "float16"}, {"requires_grad": True}])
def test_ranks_that_differ_in_type_or_gradients_hear_of_it(torch, fabric, router, odd):
    form = {"dtype": "bfloat16", "requires_grad": False} | (odd if fabric.rank == 0 else {})
    rows = (
        torch.ones(1, WIDTH, device=BACKEND)
        .to(getattr(torch, form["dtype"]))
        .requires_grad_(form["requires_grad"])
    )
    routed = router.dispatch(rows, torch.zeros(1, TOP_K, device=BACKEND).int())
    with pytest.raises(mailfab.ArgumentError, match="in size or type"):
        router.combine(routed, routed.weights)
        router.check()


def test_a_handle_of_an_earlier_step_is_refused(torch, router):
    rows, ids = torch.ones(4, WIDTH, device=BACKEND), torch.zeros(4, TOP_K, device=BACKEND).int()
    old = router.dispatch(rows[:1, :2], ids[:1], align=1)
    router.combine(old, old.rows)
    sent = router.dispatch_send(rows, ids)
    with pytest.raises(mailfab.ArgumentError, match="the rows are not those"):
        router.dispatch_receive(old.sent, align=1)
    routed = router.dispatch_receive(sent, align=1)
    with pytest.raises(mailfab.ArgumentError, match="the ids are not those"):
        router.combine(old, routed.rows)
    assert (router.combine(routed, routed.rows) == TOP_K).all()


def test_training_repeats_with_the_answer_buffer_and_logits_far_below_zero(torch, router):
    for _ in range(2):
        logits = torch.full((2, EXPERTS), -200.0, device=BACKEND, requires_grad=True)
        rows = torch.ones(2, WIDTH, device=BACKEND, requires_grad=True)
        routed = router.dispatch(rows, *router.gate(logits))
        answers = router.answer_buffer(routed, WIDTH, torch.float32)
        router.combine(
            routed, answers.copy_(routed.rows * routed.weights.sum(2, keepdim=True))
        ).sum().backward()
        torch.testing.assert_close(
            [rows.grad, logits.grad], [torch.ones_like(rows), torch.zeros_like(logits)]
        )


def test_bad_arguments_change_nothing(torch, router):
    rows, ids = torch.ones(2, WIDTH, device=BACKEND), torch.zeros(2, TOP_K, device=BACKEND).int()
    for text, call in {
        r"ids must have the shape \[2, 3\], and not \[2, 2\]": lambda: router.dispatch(rows, ids[:, :2]),
        "ids must be int32 or int64": lambda: router.dispatch(rows, ids.float()),
        "rows must be bfloat16": lambda: router.dispatch(rows, ids, fp8=True),
        "negated lazily": torch.no_grad()(lambda: router.dispatch(rows[:, :2].cfloat().conj(), ids)),
        "not a dtype": lambda: mailfab.Router(None, experts=1, top_k=1, max_rows=1, width=1, dtype="flaot32"),
        "give `align` too": lambda: router.dispatch(rows, ids, capacity=8),
        "detach them": lambda: router.dispatch(rows.bfloat16().requires_grad_(), ids, fp8=True),
        r"logits must have the shape \[any, 10\]": lambda: router.gate(rows),
    }.items():
        with pytest.raises(mailfab.ArgumentError, match=text):
            call()
    with pytest.raises(TypeError, match="and not list"):
        router.dispatch([[1.0]], ids)
    routed = router.dispatch(rows[:1].expand(2, WIDTH), ids, align=1)
    for recording in (False, True):
        with torch.set_grad_enabled(recording), pytest.raises(mailfab.ArgumentError, match="`out` must have"):
            router.combine(routed, routed.rows, out=rows[:1])
    with pytest.raises(mailfab.StateError, match="is due a combine"):
        router.dispatch(rows, ids)
    assert (router.combine(routed, routed.rows) == TOP_K).all()


@pytest.mark.gpu
@pytest.mark.parametrize("align", [None, 4])
def test_a_cuda_graph_follows_new_routing(torch, fabric, router, align):
    matrices = all_experts(torch)
    own = matrices[router.first_expert :][: router.local_experts]
    rows, logits, _ = inputs_of(torch, fabric.rank, 1)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        whole_layer(router, align)(rows, logits, own)
        with torch.cuda.graph(graph):
            out = whole_layer(router, align)(rows, logits, own)
    for _ in range(3):
        logits.normal_()
        graph.replay()
        torch.testing.assert_close(out, plain_layer(torch, rows, logits, matrices), rtol=1e-4, atol=1e-4)
    assert router.on_stream and router.check() == frozenset()


def test_the_manuals_example_runs(torch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/routing.md").read_text(), re.DOTALL)
    exec(compile(example, "the manual's example", "exec"), {})
