"""Runs one forward pass, and passes each PyTorch call that depends on the input to the builder."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from convscope.engine.core.arrays import Shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop import import_optional
from convscope.engine.interop.builder import ModelBuilder
from convscope.engine.interop.compound_ops import describe_attention
from convscope.engine.interop.tensor_view import TensorView
from convscope.engine.interop.torch_arguments import build_argument_error, format_arguments
from convscope.engine.interop.torch_calls import CallConverter
from convscope.engine.interop.torch_functions import COPY_FUNCTIONS, FunctionCall, iter_tensors
from convscope.engine.interop.torch_tensors import (
    TensorTable,
    Traced,
    Unsupported,
    Value,
    get_version,
)
from convscope.engine.interop.torch_views import (
    VIEW_FUNCTIONS,
    add_batch_axis,
    convert_view,
    is_size_independent,
)

_MATRIX_PRODUCTS = frozenset(
    "matmul mm bmm baddbmm einsum scaled_dot_product_attention multi_head_attention_forward".split()
)


class Tracer:
    """Traces one forward pass on `input`, whose shape in the scene is `input_shape`."""

    def __init__(self, input: Any, input_shape: Shape) -> None:
        self._torch = import_optional("torch")
        self.builder = ModelBuilder(input_shape)
        self.failure: Unsupported | None = None  # invalidates the trace, whatever it returns
        self._has_used_size = False
        self._attention_location = ""
        self._converter = CallConverter(self.builder)
        self._scopes: list[tuple[str, Any]] = [("", None)]  # each running module, with its name
        self._input = _enable_gradients(input)
        self.dtype = input.dtype if input.is_floating_point() else self._torch.float32
        self._table = TensorTable(self._input.grad_fn)
        overflow = _describe_overflow(_("the example"), input)
        view = TensorView.from_layer(0, tuple(input.shape[1:]))
        self._table.set_value(self._input, Traced(view, overflow=overflow))

    @property
    def last_layer_index(self) -> int:
        return len(self.builder.built_layers) - 1

    @property
    def is_size_locked(self) -> bool:
        """Whether the layers may be right only for an input of the traced height and width."""
        return self._has_used_size or self.builder.is_size_locked

    def run_module(self, module: Any) -> Any:
        """Return the output of `module` in evaluation mode. If it raises, set `failure`."""

        def intercept(
            _mode: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            self._table.free_unused_tensors()
            return self._trace_call(FunctionCall(function, args, kwargs or {}))

        methods = {"__torch_function__": intercept}
        mode = type("TracingMode", (self._torch.overrides.TorchFunctionMode,), methods)
        # The autograd graph is only inspected, so it need not save tensors for a backward pass.
        hooks = self._torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: None)
        try:
            with self._instrument_module(module), hooks, mode():
                return module(self._input)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            self._record_exception(Unsupported(reason, self.last_layer_index))
            return None
        finally:
            self.failure = self.failure and self._explain_attention(self.failure)

    def release_tensors(self) -> None:
        """Free the tensors of the forward pass. No output can be resolved afterwards."""
        self._table = TensorTable(None)

    def resolve_output(self, tensor: Any) -> Value | None:
        """Return the value of a tensor that the module returned, or None for a constant."""
        value = self._get_value(tensor)
        if isinstance(value, Traced):
            return self._apply_detach(value)
        return value and self._explain_attention(value)

    def _explain_attention(self, cause: Unsupported) -> Unsupported:
        """A transformer is usually refused before its attention, at a token or a permutation."""
        if not self._attention_location:
            return cause
        return replace(
            cause, reason=f"{describe_attention(self._attention_location)}\n{cause.reason}"
        )

    @contextmanager
    def _instrument_module(self, module: Any) -> Iterator[None]:
        def enter_scope(name: str, child: Any, _args: Any) -> None:
            self._scopes.append((name, child))

        def exit_scope(*_args: Any) -> None:
            self._scopes.pop()

        with ExitStack() as stack:
            for name, child in module.named_modules():
                stack.callback(setattr, child, "training", child.training)
                if isinstance(child, self._torch.jit.ScriptModule):
                    continue  # it takes no hooks
                # Backward hooks would wrap every tensor in a custom autograd.Function.
                for attribute in ("_backward_hooks", "_backward_pre_hooks"):
                    stack.callback(setattr, child, attribute, getattr(child, attribute))
                    setattr(child, attribute, OrderedDict())
                hook = partial(enter_scope, name)
                stack.enter_context(child.register_forward_pre_hook(hook, prepend=True))
                stack.enter_context(child.register_forward_hook(exit_scope, always_call=True))
            module.eval()
            yield

    def _get_value(self, tensor: Any) -> Value | None:
        return self._table.get_value(tensor, self.last_layer_index)

    def _get_values(self, tensors: Iterable[Any]) -> list[Value]:
        return [value for value in map(self._get_value, tensors) if value is not None]

    def _get_location(self, call: FunctionCall) -> str:
        scope = self._scopes[-1][0]
        return f"{scope} ({call.display_name})" if scope else call.display_name

    # Tracing

    def _trace_call(self, call: FunctionCall) -> Any:
        # The shape of an unsupported tensor can depend on the data, as that of x[x > 0] does.
        shape_sources = self._get_values(call.shape_sources)
        self.failure = self.failure or _find_unsupported(shape_sources)
        self._has_used_size |= bool(shape_sources) and call.reads_size
        if call.is_metadata_query:
            return call.run()
        inputs = self._get_values(call.tensors)
        if not inputs and not call.is_random:
            return call.run()
        if not self._torch.is_inference_mode_enabled():
            return self._trace_operation(call, inputs)
        with self._torch.inference_mode(False), self._torch.no_grad():  # keeps version counters
            return self._trace_operation(call, inputs)

    def _trace_operation(self, call: FunctionCall, inputs: list[Value]) -> Any:
        location = self._get_location(call)
        layer_index = max((value.layer_index for value in inputs), default=self.last_layer_index)

        def refuse_call(reason: object) -> Unsupported:
            error = reason if isinstance(reason, Exception) else None
            return Unsupported(f"{location}: {reason}", layer_index, error)

        if call.name in _MATRIX_PRODUCTS and len(inputs) > 1:
            self._attention_location = self._attention_location or location
        views: list[TensorView] = []
        refusal = _find_unsupported(inputs)
        try:
            views = [] if refusal else self._convert_call(call, inputs)
        except ConvscopeError as error:
            refusal = refuse_call(error)
        try:
            result, targets = _run_call(call)
        except Exception as error:
            self._record_exception(refusal or refuse_call(error))
            raise
        outputs = list(iter_tensors(result))
        if not outputs and not targets:
            reason = _(
                "it reads a tensor's values in Python, so the computation can differ for another "
                "input. Remove the call from forward."
            )
            self.failure = self.failure or refuse_call(reason)
        if not refusal:
            try:
                if call.name in ("max", "min") and isinstance(result, tuple):
                    values, indices = outputs
                    self._check_result(call, views, [values], targets)
                    self._record_result(call, inputs, views, values, is_write=False)
                    self._table.set_value(indices, refuse_call(_("no layer gives its indices.")))
                    return result
                self._check_result(call, views, outputs, targets)
                return self._record_result(call, inputs, views, result, is_write=bool(targets))
            except ConvscopeError as error:
                refusal = refuse_call(error)
        for tensor in targets:
            self._table.record_write(tensor, refusal, location)
        for tensor in outputs:
            self._table.set_value(tensor, refusal)
        return result

    def _record_exception(self, cause: Unsupported) -> None:
        reason = _("The forward pass fails: {reason}").format(reason=cause.reason)
        self.failure = self.failure or replace(cause, reason=reason)

    def _check_result(
        self, call: FunctionCall, views: list[TensorView], outputs: list[Any], targets: list[Any]
    ) -> None:
        """Raise `ConvscopeError` unless PyTorch's `outputs` are what `views` describe."""
        if not self._torch.is_grad_enabled() and any(tensor.requires_grad for tensor in targets):
            raise ConvscopeError(_("it is in place under no_grad(). Use the out-of-place form."))
        for tensor, view in zip(outputs, views, strict=True):
            if not self._keeps_values(call, tensor.dtype):
                remedy = _("It changes the values. Keep the tensor in {dtype}.")
                raise build_argument_error("dtype", tensor.dtype, remedy.format(dtype=self.dtype))
            if add_batch_axis(tensor.shape) != view.shape:
                message = _("no layer gives the shape {shape} for the arguments ({arguments}).")
                arguments = format_arguments(call.args, call.kwargs)
                raise ConvscopeError(message.format(shape=tuple(tensor.shape), arguments=arguments))

    def _keeps_values(self, call: FunctionCall, dtype: Any) -> bool:
        """Return whether `dtype` has the range and the precision of the module's dtype."""
        if not dtype.is_floating_point:  # an integer image can be rearranged before it is cast
            return dtype == call.tensors[0].dtype and not self._converter.is_supported(call.name)
        actual = self._torch.finfo(dtype)
        required = self._torch.finfo(self.dtype)
        return bool(actual.eps <= required.eps and actual.max >= required.max)

    def _record_result(
        self,
        call: FunctionCall,
        inputs: list[Value],
        views: list[TensorView],
        result: Any,
        is_write: bool,
    ) -> Any:
        """Give each output its value, and return the result for the module to continue with."""
        location = self._get_location(call)
        source = call.tensors[0]
        is_detached = not self._torch.is_grad_enabled()
        if result is source and not is_write:
            is_detached = is_detached and not source.requires_grad
            if call.is_dropout and not call.kwargs.get("inplace"):
                with self._torch.enable_grad():  # other consumers of `source` get no dropout
                    result = source.view_as(source)
        elif call.name in COPY_FUNCTIONS and source.dtype != result.dtype and not is_detached:
            result = result if source.is_floating_point() else _enable_gradients(result)
        is_detached = is_detached or call.name in ("detach", "data")
        overflows = (value.overflow for value in inputs if isinstance(value, Traced))
        overflow = next(filter(None, overflows), None)
        for tensor, view in zip(iter_tensors(result), views, strict=True):
            value = Traced(view, is_detached, overflow or _describe_overflow(location, tensor))
            if is_write:
                self._table.record_write(tensor, value, location)
            else:
                self._table.set_value(tensor, value)
        return result

    # Conversion

    def _apply_detach(self, value: Traced) -> Traced:
        """Return `value` for an operation with gradients, after any Detach layer that is due."""
        if not value.is_detached:
            return value
        self.builder.scope = ""
        return Traced(self.builder.apply_elementwise("detach", value.view), overflow=value.overflow)

    def _convert_argument(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return list(map(self._convert_argument, argument))
        if not isinstance(argument, self._torch.Tensor):
            return argument
        value = self._get_value(argument)
        if not isinstance(value, Traced):
            array = self._table.get_constant(argument)
            if argument.requires_grad or isinstance(argument, self._torch.nn.Parameter):
                self.builder.mark_parameter(array)
            return array
        if self._torch.is_grad_enabled():
            value = self._apply_detach(value)
            self._table.set_value(argument, value)
        return value.view

    def _convert_call(self, call: FunctionCall, inputs: list[Value]) -> list[TensorView]:
        """Return a view for each output, or raise `ConvscopeError`."""
        if not inputs:
            raise ConvscopeError(_("it is random in evaluation mode. Call it only in training."))
        kwargs = dict(call.kwargs)
        if (out := kwargs.pop("out", None)) is not None:
            raise build_argument_error("out", out, _("Use the return value."))
        args = [kwargs.pop("input"), *call.args] if "input" in kwargs else call.args
        call = FunctionCall(call.function, args, kwargs)
        if self._converter.is_supported(call.name):
            return [self._convert_layer_call(call)]
        arguments = format_arguments(args, kwargs)
        if call.name not in VIEW_FUNCTIONS | COPY_FUNCTIONS:
            message = _("this function is not supported. Its arguments are ({arguments}).")
            raise ConvscopeError(message.format(arguments=arguments))
        if len(inputs) > 1 or not args or self._get_value(args[0]) is None:
            message = _("only the first of ({arguments}) may be computed from the model's input.")
            raise ConvscopeError(message.format(arguments=arguments))
        view = self._convert_argument(args[0])
        if call.name in COPY_FUNCTIONS:
            return [view]
        self.builder.scope = self._scopes[-1][0]
        views = convert_view(self.builder, call, view)
        self._has_used_size |= not is_size_independent(call, view)
        return views

    def _convert_layer_call(self, call: FunctionCall) -> TensorView:
        if call.name not in self._converter.elementwise_functions:
            for tensor in call.tensors:
                value = self._get_value(tensor)
                if isinstance(value, Traced) and value.view.shape != tensor.shape:
                    remedy = _("Its first axis must be the batch, of size 1.")
                    raise build_argument_error("input", tensor, remedy)
        args = self._convert_argument(call.args)
        kwargs = {
            name: self._convert_argument(value)
            for name, value in call.kwargs.items()
            if name not in ("inplace", "dtype")  # their effects are observed on the result
        }
        self.builder.scope, module = self._scopes[-1]
        return self._converter.convert_call(call.name, args, kwargs, module)


def _run_call(call: FunctionCall) -> tuple[Any, list[Any]]:
    """Return the result of `call`, and the arguments that it wrote to."""
    tensors = call.tensors
    versions = list(map(get_version, tensors))
    result = call.run()
    if call.name in ("setitem", "set"):
        return result, tensors[:1]
    pairs = zip(tensors, versions, strict=True)
    changed = [tensor for tensor, version in pairs if get_version(tensor) != version]
    # Views share a version counter, so an operand can seem changed. The result is the target.
    return result, [result] if any(tensor is result for tensor in changed) else changed


def _enable_gradients(tensor: Any) -> Any:
    """Return a copy in the autograd graph, which reveals operations that bypass the tracer."""
    return tensor.detach().requires_grad_(tensor.is_floating_point()).clone()


def _describe_overflow(location: str, tensor: Any) -> str | None:
    if tensor.detach().isfinite().all():
        return None
    message = _("The first to overflow is {location}, in {dtype}, whose maximum is {limit:g}.")
    limit = import_optional("torch").finfo(tensor.dtype).max
    return message.format(location=location, dtype=tensor.dtype, limit=limit)


def _find_unsupported(values: Iterable[Value]) -> Unsupported | None:
    return next((value for value in values if isinstance(value, Unsupported)), None)
