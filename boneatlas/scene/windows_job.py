"""A Windows job object, which holds a process and all its descendants.

Windows terminates the members when the job's handle closes, so they also end if Slicer crashes.
"""

import ctypes
import sys
import time
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"

CREATE_SUSPENDED = 0x4
MAX_PROCESS_COUNT = 1024
_PROCESS_ID_LIST_CLASS, _EXTENDED_LIMIT_CLASS = 3, 9
_KILL_ON_JOB_CLOSE = 0x2000
_SYNCHRONIZE = 0x100000
_TERMINATE_SET_QUOTA_AND_RESUME = 0x1 | 0x100 | 0x800

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = _kernel32.OpenProcess.restype = wintypes.HANDLE


class _ExtendedLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64-bit Windows."""

    _fields_ = (
        ("timeLimits", ctypes.c_int64 * 2),
        ("limitFlags", wintypes.DWORD),
        ("otherLimits", ctypes.c_uint64 * 15),
    )


class _ProcessIdList(ctypes.Structure):
    """JOBOBJECT_BASIC_PROCESS_ID_LIST."""

    _fields_ = (
        ("assignedCount", wintypes.DWORD),
        ("listedCount", wintypes.DWORD),
        ("processIds", ctypes.c_size_t * MAX_PROCESS_COUNT),
    )


class WindowsJob:
    def __init__(self, processId: int) -> None:
        """Adopt and resume a process started with `CREATE_SUSPENDED`, which has no children yet."""
        self._handle = wintypes.HANDLE(_checkResult(_kernel32.CreateJobObjectW(None, None)))
        limits = _ExtendedLimits(limitFlags=_KILL_ON_JOB_CLOSE)
        _checkResult(
            _kernel32.SetInformationJobObject(
                self._handle, _EXTENDED_LIMIT_CLASS, ctypes.byref(limits), ctypes.sizeof(limits)
            )
        )
        process = wintypes.HANDLE(
            _checkResult(_kernel32.OpenProcess(_TERMINATE_SET_QUOTA_AND_RESUME, False, processId))
        )
        try:
            _checkResult(_kernel32.AssignProcessToJobObject(self._handle, process))
            if status := ctypes.WinDLL("ntdll").NtResumeProcess(process):
                raise OSError(f"NtResumeProcess returned status {status} for process {processId}.")
        finally:
            _kernel32.CloseHandle(process)

    def terminateProcesses(self, timeoutSeconds: float) -> None:
        """Terminate every member, and wait until each has exited and so has closed its files."""
        members = _ProcessIdList()
        _kernel32.QueryInformationJobObject(
            self._handle, _PROCESS_ID_LIST_CLASS, ctypes.byref(members), ctypes.sizeof(members), None
        )
        processIds = members.processIds[: members.listedCount]
        handles = [_kernel32.OpenProcess(_SYNCHRONIZE, False, processId) for processId in processIds]
        _kernel32.TerminateJobObject(self._handle, 1)
        deadline = time.monotonic() + timeoutSeconds
        for process in map(wintypes.HANDLE, filter(None, handles)):
            _kernel32.WaitForSingleObject(process, max(round(1000 * (deadline - time.monotonic())), 0))
            _kernel32.CloseHandle(process)
        _kernel32.CloseHandle(self._handle)


def _checkResult(result: Any) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
