# A substitute for a Slicer build tree, sufficient to configure and install a scripted extension.
set(Slicer_USE_FILE "${CMAKE_BINARY_DIR}/Nothing.cmake")
file(TOUCH "${Slicer_USE_FILE}")
set(Slicer_EXTENSION_GENERATE_CONFIG "${Slicer_USE_FILE}")
set(Slicer_EXTENSION_CPACK "${Slicer_USE_FILE}")
set(Slicer_QTSCRIPTEDMODULES_LIB_DIR "qt-scripted-modules")
set(Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR "qt-scripted-modules")
include(CTest)

function(ctkMacroCompilePythonScript)
  cmake_parse_arguments(ARG "NO_INSTALL_SUBDIR" "TARGET_NAME;DESTINATION_DIR;INSTALL_DIR" "SCRIPTS;RESOURCES" ${ARGN})
  foreach(file IN LISTS ARG_SCRIPTS ARG_RESOURCES)
    get_filename_component(directory "${file}" DIRECTORY)
    install(FILES "${file}" DESTINATION "${ARG_INSTALL_DIR}/${directory}")
  endforeach()
endfunction()

function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(ARG "WITH_GENERIC_TESTS" "NAME" "SCRIPTS;RESOURCES" ${ARGN})
  ctkMacroCompilePythonScript(
    SCRIPTS ${ARG_SCRIPTS} RESOURCES ${ARG_RESOURCES} INSTALL_DIR ${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR})
endfunction()

function(slicer_add_python_unittest)
  cmake_parse_arguments(ARG "" "SCRIPT" "" ${ARGN})
  get_filename_component(name "${ARG_SCRIPT}" NAME_WE)
  add_test(NAME py_${name} COMMAND ${CMAKE_COMMAND} -E cat "${CMAKE_CURRENT_SOURCE_DIR}/${ARG_SCRIPT}")
endfunction()
