"""An accelerator made of host memory, for finding device faults on a machine that has none.

It enforces what real ones do: operands share a device, NumPy cannot read it, noise needs one of its
own generators, and matrices of integers cannot be multiplied. With `Rules.float64` off it has no
float64, like Apple's MPS. It says nothing about kernels, streams or speed.

`install()` cannot be undone, so it is for a process of its own.
"""

import functools

import torch
from torch.utils import _pytree as pytree
from torch.utils import backend_registration

NAME = "standin"
#: Older versions of torch can add a device only from C++.
AVAILABLE = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")

_ATEN = torch.ops.aten
_COPIES = {"copy_", "_copy_from"}
_INDEXED = {"index", "index_put", "index_put_", "_index_put_impl_"}
_MATRIX_PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm"}
_HostGenerator = torch.Generator
#: By address, since an operator gets a new Python object for the same generator.
_GENERATORS = {}


class Rules:
    float64 = True


class DeviceTensor(torch.Tensor):
    """Reports the stand-in as its device, and keeps its numbers in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        if host.dtype == torch.float64 and not Rules.float64:
            raise TypeError(f"{NAME} has no float64")
        # A view takes on the inference mode of its base, whatever mode it is made in.
        with torch.inference_mode(host.is_inference()):
            geometry = host.shape, host.stride(), host.storage_offset()
            self = cls._make_wrapper_subclass(cls, *geometry, dtype=host.dtype, device=f"{NAME}:0")
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        return _on_host(operator, *arguments, **(options or {}))

    def tolist(self):
        return self.host.tolist()

    def __repr__(self):
        return f"{self.host!r} on {NAME}"


class _GeneratorType(type(_HostGenerator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _HostGenerator)


class _Generator(_HostGenerator, metaclass=_GeneratorType):
    """Replaces `torch.Generator`: it draws on the host, and remembers the device it is for."""

    def __new__(cls, device="cpu"):
        self = super().__new__(cls)
        _GENERATORS[self._cdata] = self
        self.meant_for = torch.device(device)
        return self

    @property
    def device(self):
        return self.meant_for


def _is_here(thing):
    device = thing if isinstance(thing, torch.device) else getattr(thing, "device", None)
    return device is not None and device.type == NAME


def _enforce_rules(name, arguments, leaves):
    if name in _INDEXED and _is_here(arguments[0]):  # Indices may stay on the host.
        leaves = [arguments[0], *arguments[2:]]
    for leaf in () if name in _COPIES or name.endswith("_like") else leaves:
        if isinstance(leaf, torch.Tensor) and leaf.dim() and not _is_here(leaf):
            if any(isinstance(other, DeviceTensor) for other in leaves) or name in _INDEXED:
                raise RuntimeError(f"{name} got tensors on both {NAME} and {leaf.device}")
        elif isinstance(leaf, _HostGenerator) and not _is_here(_GENERATORS.get(leaf._cdata)):
            raise RuntimeError(f"{name} on {NAME} got a generator for {leaf.device}")
    if name in _MATRIX_PRODUCTS and not arguments[0].is_floating_point():
        raise RuntimeError(f"{name} on {NAME} is not implemented for {arguments[0].dtype}")


def _on_host(operator, /, *arguments, **options):
    """Run any operator on the host's copies, and put its results where they belong."""
    # In inference mode, operators that are made of others arrive whole.
    if torch.is_inference_mode_enabled() and operator.has_kernel_for_dispatch_key(
        torch.DispatchKey.CompositeImplicitAutograd
    ):
        return operator._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *arguments, **options)
    name = operator.overloadpacket.__name__
    leaves, structure = pytree.tree_flatten((arguments, options))
    _enforce_rules(name, arguments, leaves)
    if name == "_copy_from":
        return _on_host(_ATEN.copy_.default, arguments[1], arguments[0])
    leaving = any(isinstance(leaf, torch.device) and not _is_here(leaf) for leaf in leaves)
    lowered = [_lowered(leaf) for leaf in leaves]
    arguments, options = pytree.tree_unflatten(lowered, structure)
    with torch._C.DisableTorchFunction():
        results = operator(*arguments, **options)
    if leaving:
        return results
    operands = {id(low): leaf for low, leaf in zip(lowered, leaves, strict=True)}

    def raised(result):
        if (operand := operands.get(id(result))) is None:
            return DeviceTensor(result)
        if operand.shape != result.shape:
            raise NotImplementedError(f"{name} changed a shape in place, which {NAME} cannot")
        return operand

    return pytree.tree_map_only(torch.Tensor, raised, results)


def _lowered(leaf):
    if isinstance(leaf, DeviceTensor):
        return leaf.host
    return torch.device("cpu") if isinstance(leaf, torch.device) and _is_here(leaf) else leaf


def install():
    """Add the device to this process, and return it."""

    class Module(backend_registration._DummyBackendModule):
        @staticmethod
        def get_amp_supported_dtype():
            return [torch.bfloat16, torch.float16]

    backend_registration._setup_privateuseone_for_python_backend(NAME, Module())
    # Calls with no operand on the device yet, such as torch.empty, come through here.
    Module.kernels = torch.library.Library("_", "IMPL")
    Module.kernels.fallback(_on_host, "PrivateUse1")
    Module.kernels.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    # These cannot use it: torch.tensor never reaches one, and the others resize an empty tensor.
    Module.factories = torch.library.Library("aten", "IMPL")
    for name in ("empty_strided", "_copy_from", "arange", "eye", "linspace", "randperm"):
        packet = getattr(_ATEN, name)
        for operator in (getattr(packet, overload) for overload in packet.overloads()):
            Module.factories.impl(operator, functools.partial(_on_host, operator), "PrivateUse1")
    torch.Generator = _Generator
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_swap_module_params_on_conversion(True)
    return torch.device(NAME, 0)
