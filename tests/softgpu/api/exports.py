"""Makes Python functions callable as NVIDIA's C functions.

CuPy calls CUDA through the tables of pointers that cuda-bindings and nvmath export to Cython, so those are overwritten.
The other wheels open libcuda.so.1 and its kin, so libraries of those names are loaded before they look.
"""

import atexit
import ctypes
import gc
import inspect
import os
import re
import threading
import traceback
from ctypes import POINTER, c_char_p, c_int, c_uint64, c_void_p
from functools import partial

from tests.softgpu import build
from tests.softgpu.machine import CudaError, Status

Address = Handle = Size = c_uint64
IntOut, Out = POINTER(c_int), POINTER(c_uint64)

_SONAMES = ("libcuda.so", "libnvcuvid.so.1", "libnvidia-encode.so.1")
_FORWARDER = r"""
extern "C" { int python_is_alive = 1; }
#define FORWARD(name) \
  extern "C" { __attribute__((visibility("protected"))) void* to_##name; } \
  asm(".pushsection .text\n.globl " #name ", " #name "_v2\n" #name ":\n" #name "_v2:\n" \
      "mov python_is_alive@GOTPCREL(%rip), %rax; mov (%rax), %eax; test %eax, %eax; jz 1f\n" \
      "mov to_" #name "@GOTPCREL(%rip), %rax; jmp *(%rax)\n1: ret\n.popsection");
"""
"""Handles are still freed once Python can no longer be called. Then every function just returns 0."""

_functions, _callbacks, _addresses = {}, [], {}
_lock, _process = threading.RLock(), None


def exported(*names):
    def register(function):
        _functions.update(dict.fromkeys(names, function))
        return function

    return register


def ignored(*names):
    """These succeed and do nothing."""
    exported(*names)(lambda: None)


def unwritten(*names):
    """These must exist for a library to load, and fail by name."""
    _functions.update({name: partial(_refuse, name) for name in names})


def _refuse(name):
    raise CudaError(Status.NotSupported, f"{name} is not written in tests/softgpu/api")


def _call(name, function, *arguments):
    global _process
    _process = _process or os.getpid()
    if _process != os.getpid() and "Error" not in name:
        return Status.InitializationError  # CUDA does not survive a fork
    with _lock:
        collects = gc.isenabled()
        gc.disable()  # a collection would free handles in the middle of this call
        try:
            return function(*arguments) or 0
        except CudaError as error:
            return error.status
        except Exception:
            traceback.print_exc()
            return Status.Unknown
        finally:
            if collects:
                gc.enable()


def _callback(name, function):
    kinds = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    _callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int64, *kinds)(partial(_call, name, function)))
    return ctypes.cast(_callbacks[-1], c_void_p).value


def _address_of(versioned_name):
    name = re.sub(r"_v\d$", "", versioned_name)
    if name not in _addresses:
        _addresses[name] = _callback(name, partial(_refuse, name))
    return _addresses[name]


@exported("cuGetProcAddress")
def find_function(name: c_char_p, address: Out):
    address[0] = _address_of(name.decode())


def load_driver():
    source = _FORWARDER + "".join(f"FORWARD({name})\n" for name in sorted(_functions))
    path = build.library(source, "-Wl,-soname,libcuda.so.1")
    driver = ctypes.CDLL(path)
    for name, function in _functions.items():
        c_void_p.in_dll(driver, f"to_{name}").value = _callback(name, function)
        _addresses[name] = ctypes.cast(driver[name], c_void_p).value
    for soname in _SONAMES:  # each is empty, and a search of it goes on into the library that it needs
        ctypes.CDLL(build.library("", f"-Wl,-soname,{soname},--no-as-needed,{path}"))
    atexit.register(setattr, c_int.in_dll(driver, "python_is_alive"), "value", 0)


def redirect(cython_module):
    """Only modules that are imported later see the change."""
    for name, capsule in cython_module.__pyx_capi__.items():
        if name.startswith("cu"):
            ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), c_void_p(_address_of(name)))
