# Which tests may run side by side, and which make the quick set. Each word is a pattern for whole names.
# A test that is in no list must bring its own folders, names and addresses, and bear a loaded machine.

# They read the whole GPU's free memory, or fill the GPU or the host.
set(whole_machine leaks.cuda soak.cuda.* members.cuda command_campaign.cuda python_whole_gpu.cuda
                  python_allocators.cuda.* kernel_traffic.cuda .*.np64)
# They start an MPS daemon. A GPU has one at a time, and no rank may be killed beside it.
set(under_mps .*.mps route.cuda.np3 bench_fabric.cuda)
# Their kernels wait for those of other processes. Without MPS each wait uses up a turn on the GPU.
set(waiting_kernels lane.cuda.* .*_records.cuda.* tile_kernels.cuda.* route_graphs.cuda.* route_deaths.cuda
                    bench_link.cuda command_bench.cuda python_router.cuda.* example_experts.cuda
                    "tutorial_(experts|messages).cuda")
# They meet deadlines of a few seconds on the GPU, whose driver opens one context at a time.
set(short_deadlines "(faults|sizes|tiles).cuda.np.*" "command_(check|live|serve|stops|healing|rtsp_server).cuda"
                    detect_faults.cuda python_hosting.cuda returning.cuda ".*(deaths|survival|failover).cuda.*")

# A rank that is starved for a few seconds is evicted, or drops a frame.
set(short_silences "members.(stops|cuts|storm|python|guests|simulated_gpus)" returning.cpu site_leaving.cpu
                   "command_(campaign|healing|soak).cpu" overload.cpu)
# They compute for a minute, or on many processes. On two cores a neighbour would bring them near their limits.
set(heavy .*_model "install_(pip.*|deb)" "python_(alone|models|hosting|processes|fabric).cpu.*"
          "example_(flash|experts|training|detector).cpu.*" tutorial_.*.cpu command_footage.cpu)

# One test or two of each layer's GPU code.
set(quick "(device|pbm|ftm|split|kernels|first_launches|overtaken|example_kernel).cuda"
          "(conformance|inboxes|message_calls|rounds|python_fabric).cuda.np2"
          "(lane|kernel_records|lone_records|tile_kernels|route_graphs).cuda.mps"
          "(board|tiles|batch|route_gate|vision_twin|vision_crops|vision_cut|detect_pack).cuda" bundles.cuda.np3
          "(sources_decoders|command_run|detect_scenes).cuda")

function(mailfab_schedule name)
  foreach(list whole_machine under_mps waiting_kernels short_deadlines short_silences heavy quick)
    list(JOIN ${list} "|" pattern)
    string(REGEX MATCH "^(${pattern})$" is_${list} ${name})
  endforeach()
  if(is_whole_machine OR is_under_mps OR is_short_silences)
    set_property(TEST ${name} PROPERTY RUN_SERIAL ON)
  endif()
  if(is_waiting_kernels)
    set_property(TEST ${name} PROPERTY RESOURCE_LOCK waiting_kernels)
  endif()
  if(is_short_deadlines)
    set_property(TEST ${name} PROPERTY PROCESSORS 4)
  elseif(is_heavy)
    set_property(TEST ${name} PROPERTY PROCESSORS 2)
  endif()
  if(is_quick)
    set_property(TEST ${name} APPEND PROPERTY LABELS quick)
  endif()
endfunction()
