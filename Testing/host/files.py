"""The I/O manager that `slicer.util.loadVolume`, `saveNode`, `saveScene` and similar functions call."""

from pathlib import Path

import slicer

LABEL_MAP_OPTION = 1


class CoreIOManager:
    def loadNodes(self, file_type, properties, loaded, messages):
        path = str(Path(properties["fileName"]).absolute())
        if file_type == "SceneFile":
            return slicer.mrmlScene.ReadFromMRB(path, bool(properties.get("clear")), messages)
        name = properties.get("name") or slicer.mrmlScene.GenerateUniqueName(Path(path).name.split(".")[0])
        if file_type == "VolumeFile":
            options = LABEL_MAP_OPTION if properties.get("labelmap") else 0
            node = slicer.modules.volumes.logic().AddArchetypeVolume(path, name, options)
        elif file_type == "SegmentationFile":
            node = slicer.modules.segmentations.logic().LoadSegmentationFromFile(path, True, name)
        elif file_type == "TransformFile":
            node = slicer.modules.transforms.logic().AddTransform(path, slicer.mrmlScene)
        else:
            raise NotImplementedError(f"The test host cannot load a {file_type}")
        if node:
            loaded.AddItem(node)
        return bool(node)

    def fileWriterFileType(self, node):
        return "NodeFile"

    def saveNodes(self, file_type, properties, messages):
        path = str(Path(properties["fileName"]).absolute())
        if file_type == "SceneFile":
            return slicer.mrmlScene.WriteToMRB(path, None, messages)
        node = slicer.mrmlScene.GetNodeByID(properties["nodeID"])
        node.AddDefaultStorageNode(path)
        node.GetStorageNode().SetFileName(path)
        return bool(node.GetStorageNode().WriteData(node))
