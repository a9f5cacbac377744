"""The nodes that belong to an articulated atlas result, which its segmentation node references."""

from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from boneatlas.common.files.records import read_run_record
from boneatlas.scene import views
from boneatlas.scene.frames import Frame, VolumeFrame
from boneatlas.scene.images import attachToSource, loadVolumeOnFrame, readImage
from boneatlas.scene.records import convertCentresToIjk, storeRecord
from boneatlas.scene.segmentations import addSegmentationNode, fillSegmentation, isReplaceable, readLabels
from boneatlas.scene.tables import fillTableNode, selectColumns
from boneatlas.scene.transforms import loadTransform
from boneatlas.scene.worker import translateMessages

ROLE = "BoneAtlas.{}"
BONE_ATTRIBUTE = "BoneAtlas.Bone"


class ResultNodes:
    """The nodes of a result other than its segmentation. Each is None if it is absent or was deleted."""

    def __init__(self, segmentation: Any) -> None:
        self.segmentation = segmentation

    @property
    def table(self) -> Any:
        """The table node with each bone's state and confidence."""
        return self._getNode("Table")

    @property
    def boneTransforms(self) -> dict[str, Any]:
        """Each bone's transform into the image, by name: from the atlas, or after `propagate` from the CT."""
        role = ROLE.format("BoneTransform")
        count = self.segmentation.GetNumberOfNodeReferences(role)
        nodes = (self.segmentation.GetNthNodeReference(role, index) for index in range(count))
        return {node.GetAttribute(BONE_ATTRIBUTE): node for node in nodes if node}

    @property
    def deformation(self) -> Any:
        """The transform node that aligns the CT with the MR when it is the CT's parent transform."""
        return self._getNode("Deformation")

    @property
    def warpedCt(self) -> Any:
        """The CT, deformed and resampled to the MR's voxel grid."""
        return self._getNode("WarpedCt")

    @property
    def fineSegmentation(self) -> Any:
        """The bones in the MR's space at the CT's resolution."""
        return self._getNode("FineSegmentation")

    def addBones(self, resultDirectory: Path, source: Frame | None, target: VolumeFrame) -> None:
        """Load the table and the bone transforms, replacing those of a previous run."""
        run, name = read_run_record(resultDirectory), self.segmentation.GetName()
        bones = run.results["bones"]
        storeRecord(
            self.segmentation,
            {"bones": convertCentresToIjk(bones, target), "warnings": translateMessages(run.warnings)},
        )
        table = self.table or slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode", f"{name} table")
        titles = {"name": _("Bone"), "state": _("State"), "confidence": _("Confidence")}
        fillTableNode(table, selectColumns(bones, titles))
        attachToSource(table, target.node)
        self._setNode("Table", table)

        previous, role = self.boneTransforms, ROLE.format("BoneTransform")
        self.segmentation.RemoveNodeReferenceIDs(role)
        for bone in bones:
            if bone["transform"] and bone["state"] not in ("outside", "failed"):
                node = previous.pop(bone["name"], None) or _addTransformNode(
                    "Linear", f"{name}: {bone['name']}"
                )
                loadTransform(resultDirectory / bone["transform"], node, source, target)
                node.SetAttribute(BONE_ATTRIBUTE, bone["name"])
                self.segmentation.AddNodeReferenceID(role, node.GetID())
        for node in previous.values():
            views.removeNode(node)
        _groupInHierarchyFolder(
            list(self.boneTransforms.values()), _("{name} transforms").format(name=name), table
        )

    def addPropagation(self, resultDirectory: Path, ct: VolumeFrame, mr: VolumeFrame) -> None:
        names = {"ct": ct.node.GetName(), "mr": mr.node.GetName()}
        deformation = self.deformation or _addTransformNode("", _("{ct} to {mr}").format(**names))
        loadTransform(resultDirectory / "deformation.h5", deformation, ct, mr)
        self._setNode("Deformation", deformation)

        if self.warpedCt:
            views.removeNode(self.warpedCt)
        self._setNode(
            "WarpedCt",
            loadVolumeOnFrame(mr, resultDirectory / "warped_ct.nii.gz", _("{ct} on {mr}").format(**names)),
        )

        fine = self.fineSegmentation
        if not isReplaceable(fine, None):
            fine = addSegmentationNode(
                _("{name} at the CT's resolution").format(name=self.segmentation.GetName())
            )
        voxels, ijkToFile = readImage(resultDirectory / "labels_fine.nii.gz")
        fillSegmentation(
            fine,
            Frame(mr.node, mr.fileToRas @ ijkToFile, voxels.shape),
            voxels,
            readLabels(resultDirectory)[1],
        )
        fine.SetDisplayVisibility(False)
        self._setNode("FineSegmentation", fine)

    def _getNode(self, name: str) -> Any:
        return self.segmentation.GetNodeReference(ROLE.format(name))

    def _setNode(self, name: str, node: Any) -> None:
        self.segmentation.SetNodeReferenceID(ROLE.format(name), node.GetID())


def _addTransformNode(kind: str, name: str) -> Any:
    return slicer.mrmlScene.AddNewNodeByClass(f"vtkMRML{kind}TransformNode", name)


def _groupInHierarchyFolder(nodes: list[Any], name: str, siblingNode: Any) -> None:
    """Move `nodes` into a collapsed subject hierarchy folder, to keep the Data module's list short."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if nodes and (neighbourItem := hierarchy.GetItemByDataNode(siblingNode)):
        parent = hierarchy.GetItemParent(neighbourItem)
        folderItem = hierarchy.GetItemChildWithName(parent, name) or hierarchy.CreateFolderItem(parent, name)
        for node in nodes:
            hierarchy.SetItemParent(hierarchy.GetItemByDataNode(node), folderItem)
        hierarchy.SetItemExpanded(folderItem, False)
