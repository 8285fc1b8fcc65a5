# The examples in Python. Those in C are run with the layer that they show, and by tests/install.
foreach(ranks 1 2)
  mailfab_script(example_flash.cpu.np${ranks} "cpu;python" test_attention.py cpu flash ${ranks})
  foreach(mode flash efficient)
    mailfab_script(example_${mode}.cuda.np${ranks} "cuda;python" test_attention.py cuda ${mode} ${ranks})
  endforeach()
endforeach()

foreach(backend cpu cuda)
  mailfab_script(example_experts.${backend} "${backend};python" test_experts.py ${backend})
  mailfab_script(example_training.${backend} "${backend};python" test_training.py ${backend})
endforeach()
mailfab_script(example_detector.cpu "cpu;python" test_detector.py)
