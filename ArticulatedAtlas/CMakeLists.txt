set(MODULE_NAME ArticulatedAtlas)

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS
    ${MODULE_NAME}.py
    ${MODULE_NAME}Lib/BonesSection.py
    ${MODULE_NAME}Lib/Logic.py
    ${MODULE_NAME}Lib/Parameters.py
    ${MODULE_NAME}Lib/Pins.py
    ${MODULE_NAME}Lib/ResultNodes.py
    ${MODULE_NAME}Lib/SelfTest.py
    ${MODULE_NAME}Lib/TrainingTab.py
    ${MODULE_NAME}Lib/Widget.py
    ${MODULE_NAME}Lib/__init__.py
  RESOURCES
    Resources/Icons/${MODULE_NAME}.png
    Resources/UI/${MODULE_NAME}.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
endif()
