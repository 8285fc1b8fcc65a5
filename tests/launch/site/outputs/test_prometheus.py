"""Prometheus's own parser reads the metrics as the other tests do."""

from support import main, skip
from watching import FLASH, Metrics, WatchCase

try:
    from prometheus_client.parser import text_string_to_metric_families
except ImportError:
    skip("prometheus_client is not installed")


class Prometheus(WatchCase):
    def test_every_sample_is_read_with_its_type_and_help(self):
        clip = self.awkward_clip()
        self.play(clip, "--truth", self.truth(clip), "--analyser", FLASH, "--metrics", self.metrics, ranks=2)
        families = list(text_string_to_metric_families(self.metrics.read_text()))
        samples = [sample for family in families for sample in family.samples]
        self.assertEqual(
            {(name, frozenset(labels.items())): value for name, labels, value, *_ in samples},
            Metrics(self.metrics),
        )
        self.assertEqual(len({family.name for family in families}), len(families))
        for family in families:
            self.assertTrue(
                family.documentation and family.type in ("counter", "gauge") and family.samples, family
            )


main()
