"""Message boxes whose text stays out of Slicer's log, because a path or node name may identify a patient.

`slicer.util.errorDisplay` and the `confirm...Display` functions log their text. `slicer.util.messageBox` logs
it only in testing mode, in which these functions show no message box.
"""

import qt
import slicer
from slicer.i18n import tr as _


def showErrorDialog(message: str, details: str) -> None:
    """Show `message`, unless Slicer is in testing mode or has no main window."""
    if not slicer.app.testingEnabled() and slicer.util.mainWindow() is not None:
        slicer.util.messageBox(
            message,
            windowTitle=_("Bone Atlas error"),
            icon=qt.QMessageBox.Critical,
            standardButtons=qt.QMessageBox.Ok,
            textFormat=qt.Qt.PlainText,
            detailedText=details,
        )


def askConfirmation(question: str) -> bool:
    """Return whether the user answers Yes. In testing mode, return True without asking."""
    if slicer.app.testingEnabled():
        return True
    answer = slicer.util.messageBox(
        question,
        windowTitle=_("Bone Atlas confirmation"),
        icon=qt.QMessageBox.Question,
        standardButtons=qt.QMessageBox.Yes | qt.QMessageBox.No,
        textFormat=qt.Qt.PlainText,
    )
    return bool(answer == qt.QMessageBox.Yes)
