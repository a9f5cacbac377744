cmake_minimum_required(VERSION 3.20.6...3.28.0 FATAL_ERROR)

project(BoneAtlas)

# Set these URLs, and scm_url in BoneAtlas.json, to where the repository is published.
# The extensions index reads them as text, so they cannot contain variables.
set(EXTENSION_HOMEPAGE "https://example.org/SlicerBoneAtlas")
set(EXTENSION_ICONURL "https://example.org/SlicerBoneAtlas/raw/main/Resources/BoneAtlas.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/SlicerBoneAtlas/raw/main/Resources/Screenshots/fusion.png https://example.org/SlicerBoneAtlas/raw/main/Resources/Screenshots/articulated.png")
set(EXTENSION_CONTRIBUTORS "Bone Atlas contributors")
set(EXTENSION_DESCRIPTION "Segments and names bones in MR and CT with atlases, without a GPU or network training. For research use. The code is licensed under Apache-2.0, and the included head-and-neck atlas under CC BY-SA 4.0.")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

# The package that both modules import, and that their worker runs, is installed next to them.
file(GLOB_RECURSE package_scripts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" boneatlas/*.py)
file(GLOB_RECURSE package_resources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" boneatlas/*)
list(FILTER package_resources EXCLUDE REGEX "\\.py$|/__pycache__/")
ctkMacroCompilePythonScript(
  TARGET_NAME BoneAtlasPackage
  SCRIPTS "${package_scripts}"
  RESOURCES "${package_resources}"
  DESTINATION_DIR ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}
  INSTALL_DIR ${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}
  NO_INSTALL_SUBDIR
  )

add_subdirectory(ArticulatedAtlas)
add_subdirectory(BoneAtlasFusion)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
