"""Interrupting a thread other than the main one, which no signal reaches."""

import ctypes
import threading


def interrupt(thread: threading.Thread) -> None:
    """Raise KeyboardInterrupt in the thread, when it next runs Python code."""
    if thread.is_alive() and thread.ident is not None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident), ctypes.py_object(KeyboardInterrupt)
        )
