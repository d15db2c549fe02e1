slicerMacroBuildScriptedModule(
  NAME TumorForecast
  SCRIPTS TumorForecast.py
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT TumorForecast.py)
endif()
