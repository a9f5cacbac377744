set(MODULE_NAME BoneAtlasFusion)

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS
    ${MODULE_NAME}.py
    ${MODULE_NAME}Lib/Acquisition.py
    ${MODULE_NAME}Lib/Attenuation.py
    ${MODULE_NAME}Lib/AttenuationLogic.py
    ${MODULE_NAME}Lib/Logic.py
    ${MODULE_NAME}Lib/Parameters.py
    ${MODULE_NAME}Lib/PetComparison.py
    ${MODULE_NAME}Lib/PetSection.py
    ${MODULE_NAME}Lib/Request.py
    ${MODULE_NAME}Lib/ReviewSection.py
    ${MODULE_NAME}Lib/SelfTest.py
    ${MODULE_NAME}Lib/WarpedAtlases.py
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
