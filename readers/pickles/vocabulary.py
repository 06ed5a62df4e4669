"""Every name that the pickle reader gives a meaning to. Each selects one of our own functions."""

from readers.pickles import numpy_arrays, python_objects, torch_tensors
from readers.pickles.rebuild import Vocabulary

_HANDLERS = python_objects.HANDLERS | numpy_arrays.HANDLERS | torch_tensors.HANDLERS
_ORDINARY = python_objects.ORDINARY | numpy_arrays.ORDINARY | torch_tensors.ORDINARY | set(_HANDLERS)

VOCABULARY = Vocabulary(
    handlers=_HANDLERS,
    tensor_makers={*torch_tensors.TENSOR_MAKERS, *numpy_arrays.JAX_MAKERS},
    is_ordinary=lambda name: name in _ORDINARY or torch_tensors.is_layer(name),
    makes_unknown_tensor=torch_tensors.makes_unknown_tensor,
    number_of=numpy_arrays.number_of,
)
