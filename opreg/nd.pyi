# Generated from the declarations by `make docs`. Do not edit.
from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat, SupportsIndex, TypeAlias, overload

from numpy import generic
from numpy.typing import ArrayLike, NDArray

# These give a NumPy array. Another library's array may give one of its own.
_NumPys: TypeAlias = NDArray[Any] | generic | Sequence[Any] | complex
# Any parameter may be a string in MXNet's form, or None for its default.
_Int: TypeAlias = SupportsIndex | str | None
_Float: TypeAlias = SupportsFloat | str | None
_Ints: TypeAlias = _Int | Sequence[_Int]
_Nested: TypeAlias = _Int | Sequence[_Ints]

@overload
def Convolution(
    data: _NumPys,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Slide a bank of filters over a batch of signals, images or volumes.

    This is cross-correlation, as in deep-learning frameworks: nothing is flipped or conjugated.

        out[n, f, r] = bias[f] + sum of data[n, c, r * stride + t * dilate] * weight[f, c, t]

    The sum is over the taps t and the channels c of the filter's group, and the data is padded.
    On each axis the kernel spans K = dilate * (kernel - 1) + 1, and the output's size is
    floor((size + before + after - K) / stride) + 1. The residual is added to this, and the
    activation comes last.

    The output's dtype is `numpy.result_type` of the inputs, or int64 if they are all integer or
    bool. float16 and bfloat16 are summed in float32.

    Parameters
    ----------
    data : array_like
        The images: (batch, channels, *spatial), with 1 to 6 spatial axes.
    weight : array_like
        The filters: (num_filter, channels / num_group, *kernel).
    bias : array_like, optional
        One value per filter, added to its output.
    residual : array_like, optional
        An array of the output's shape, added after the bias and before the activation.
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    activation : {'relu', 'relu6', 'leaky_relu', 'sigmoid', 'tanh', 'silu', 'gelu', 'gelu_tanh',
            'hardswish', 'hardsigmoid'}, optional
        Applied last, to each output x: 'relu' is max(x, 0); 'relu6' is min(max(x, 0), 6);
        'leaky_relu' is x, or slope * x below 0; 'sigmoid' is 1 / (1 + exp(-x)); 'tanh' is
        tanh(x); 'silu' is x * sigmoid(x); 'gelu' is x * (1 + erf(x / sqrt(2))) / 2;
        'gelu_tanh' is x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2; 'hardswish'
        is x * hardsigmoid(x); 'hardsigmoid' is min(max(x / 6 + 0.5, 0), 1). NaN stays NaN.
        Integers take only 'relu' and 'relu6'.
    slope : float, default 0.01
        The slope of 'leaky_relu' below 0. Other activations ignore it.
    no_bias : bool, optional
        Follows from whether a bias is passed. A contradiction is an error.
    workspace : float, default 64
        A cap in MB on a call's temporary memory, beyond the output, copies of the weight or
        of its gradient, and one padded copy of the data. Kernels and rewrites split their
        work to fit, down to their smallest piece. An input that must be cast or made
        contiguous is copied first. At least 0. At most 1000000000.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Convolution([[[1.0, 2.0, 3.0, 4.0]]], [[[1.0, 10.0]]], stride=2)
    array([[[21., 43.]]])
    """

@overload
def Convolution(
    data: Any,
    weight: Any,
    bias: Any | None = None,
    residual: Any | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def GroupConvolution(
    data: _NumPys,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = None,
    groups: _Int = None,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Convolve groups of channels apart, with the groups in the weight's first axis.

    This is nGraph's and OpenVINO's form of `Convolution` with `num_group`. It runs on the kernels
    of `Convolution`, which see the same weight with its first two axes merged. Channels-last
    moves axis 2 of the weight to the end.

    Parameters
    ----------
    data : array_like
        The images: (batch, channels, *spatial), with 1 to 6 spatial axes.
    weight : array_like
        The filters: (groups, num_filter / groups, channels / groups, *kernel).
    bias : array_like, optional
        One value per filter, added to its output.
    residual : array_like, optional
        An array of the output's shape, added after the bias and before the activation.
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, optional
        The number of groups. It is taken from the weight when absent, and checked when
        given. 0 means one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    activation : {'relu', 'relu6', 'leaky_relu', 'sigmoid', 'tanh', 'silu', 'gelu', 'gelu_tanh',
            'hardswish', 'hardsigmoid'}, optional
        Applied last, to each output x: 'relu' is max(x, 0); 'relu6' is min(max(x, 0), 6);
        'leaky_relu' is x, or slope * x below 0; 'sigmoid' is 1 / (1 + exp(-x)); 'tanh' is
        tanh(x); 'silu' is x * sigmoid(x); 'gelu' is x * (1 + erf(x / sqrt(2))) / 2;
        'gelu_tanh' is x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2; 'hardswish'
        is x * hardsigmoid(x); 'hardsigmoid' is min(max(x / 6 + 0.5, 0), 1). NaN stays NaN.
        Integers take only 'relu' and 'relu6'.
    slope : float, default 0.01
        The slope of 'leaky_relu' below 0. Other activations ignore it.
    no_bias : bool, optional
        Follows from whether a bias is passed. A contradiction is an error.
    workspace : float, default 64
        A cap in MB on a call's temporary memory, beyond the output, copies of the weight or
        of its gradient, and one padded copy of the data. Kernels and rewrites split their
        work to fit, down to their smallest piece. An input that must be cast or made
        contiguous is copied first. At least 0. At most 1000000000.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> weight = [[[[1.0, 1.0]]], [[[1.0, -1.0]]]]  # one channel is summed, the other differenced
    >>> opreg.nd.GroupConvolution([[[1.0, 2.0, 3.0], [9.0, 7.0, 4.0]]], weight)
    array([[[3., 5.],
            [2., 3.]]])
    """

@overload
def GroupConvolution(
    data: Any,
    weight: Any,
    bias: Any | None = None,
    residual: Any | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = None,
    groups: _Int = None,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Deconvolution(
    data: _NumPys,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    adj: _Ints = 0,
    output_padding: _Ints = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    target_shape: _Nested = None,
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Spread each input element over a window of the output: the transposed convolution.

    It is the adjoint of `Convolution` with the same weight, not its inverse. Nothing is flipped
    or conjugated, and the weight's first axis is the input's channels.

        out[n, f, i * stride + t * dilate - before] += data[n, c, i] * weight[c, f, t]

    The output starts as the bias. On each axis the kernel spans K = dilate * (kernel - 1) + 1,
    and the output's size is stride * (size - 1) + K - before - after + adj, so a positive pad
    crops. The dtypes are as in `Convolution`.

    Parameters
    ----------
    data : array_like
        The images: (batch, channels, *spatial), with 1 to 6 spatial axes.
    weight : array_like
        The filters: (channels, num_filter / num_group, *kernel).
    bias : array_like, optional
        One value per filter, added to its output.
    residual : array_like, optional
        An array of the output's shape, added after the bias and before the activation.
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step in the output from one input element to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is cropped from the start and the end of each spatial axis of the output. A
        negative pad extends it. 'same' gives size * stride outputs, and crops an odd unit
        from the end, as 'same_upper' does; 'same_lower' crops it from the start. Also spelt
        `padding`.
    adj : int or tuple of int, default 0
        Extra output at the end of each axis, below the stride or the dilation. Under 'same'
        and `target_shape` it is checked and then ignored. At least 0. Also spelt
        `output_padding`.
    pad_mode : {'zeros'}, default 'zeros'
        Only zeros, as in PyTorch, whose transposed layers have this attribute too. Also
        spelt `padding_mode`.
    target_shape : int or tuple of int, optional
        The output's spatial size, which overrides `pad` and `adj`. A surplus is cropped
        evenly, the odd unit from the end under 'same_upper' and otherwise from the start. A
        shortfall is zeros, plus the bias, at the end. All zeros means unset. At least 0.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    activation : {'relu', 'relu6', 'leaky_relu', 'sigmoid', 'tanh', 'silu', 'gelu', 'gelu_tanh',
            'hardswish', 'hardsigmoid'}, optional
        Applied last, to each output x: 'relu' is max(x, 0); 'relu6' is min(max(x, 0), 6);
        'leaky_relu' is x, or slope * x below 0; 'sigmoid' is 1 / (1 + exp(-x)); 'tanh' is
        tanh(x); 'silu' is x * sigmoid(x); 'gelu' is x * (1 + erf(x / sqrt(2))) / 2;
        'gelu_tanh' is x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2; 'hardswish'
        is x * hardsigmoid(x); 'hardsigmoid' is min(max(x / 6 + 0.5, 0), 1). NaN stays NaN.
        Integers take only 'relu' and 'relu6'.
    slope : float, default 0.01
        The slope of 'leaky_relu' below 0. Other activations ignore it.
    no_bias : bool, optional
        Follows from whether a bias is passed. A contradiction is an error.
    workspace : float, default 64
        A cap in MB on a call's temporary memory, beyond the output, copies of the weight or
        of its gradient, and one padded copy of the data. Kernels and rewrites split their
        work to fit, down to their smallest piece. An input that must be cast or made
        contiguous is copied first. At least 0. At most 1000000000.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Deconvolution([[[1.0, 10.0]]], [[[1.0, 2.0, 3.0]]], stride=2)
    array([[[ 1.,  2., 13., 20., 30.]]])
    """

@overload
def Deconvolution(
    data: Any,
    weight: Any,
    bias: Any | None = None,
    residual: Any | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    adj: _Ints = 0,
    output_padding: _Ints = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    target_shape: _Nested = None,
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def ConvolutionBackwardData(
    grad: _NumPys,
    weight: ArrayLike,
    *,
    data_shape: _Nested = None,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = None,
    groups: _Int = None,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Carry the gradient of a convolution's output back to its data.

    The parameters are those of the forward `Convolution`, and the output has the shape of its
    data. What falls on the padding is dropped, or added to the element that `pad_mode` copied
    there. This is the plain transpose: unlike `opreg.backward`, it conjugates nothing.

    Parameters
    ----------
    grad : array_like
        The gradient of the convolution's output: (batch, num_filter, *spatial).
    weight : array_like
        The filters: (num_filter, channels / num_group, *kernel), or grouped as (groups,
        num_filter / groups, channels / groups, *kernel). Kernels see the first.
    data_shape : tuple of int, optional
        The shape of the convolution's data, in its layout, or the spatial sizes alone. When
        absent, it is the smallest that gives `grad`'s shape; 'same' pads need it. At least
        0.
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, optional
        The number of groups. When absent it is the first axis of a grouped weight, or else
        1. 0 means one group per channel of `data_shape`. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    workspace : float, default 64
        A cap in MB on a call's temporary memory, beyond the output, copies of the weight or
        of its gradient, and one padded copy of the data. Kernels and rewrites split their
        work to fit, down to their smallest piece. An input that must be cast or made
        contiguous is copied first. At least 0. At most 1000000000.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.ConvolutionBackwardData(
    ...     [[[1.0, 2.0]]], [[[1.0, 10.0]]], stride=2, data_shape=(1, 1, 5)
    ... )
    array([[[ 1., 10.,  2., 20.,  0.]]])
    """

@overload
def ConvolutionBackwardData(
    grad: Any,
    weight: Any,
    *,
    data_shape: _Nested = None,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = None,
    groups: _Int = None,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def ConvolutionBackwardWeight(
    grad: _NumPys,
    data: ArrayLike,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Carry the gradient of a convolution's output back to its weight.

        out[f, c, t] = sum of grad[n, f, r] * data[n, c, r * stride + t * dilate]

    The sum is over the images n and the pixels r, and the data is padded. The parameters are those
    of the forward `Convolution`, and the output is (num_filter, channels / num_group, *kernel).
    This is the plain transpose: unlike `opreg.backward`, it conjugates nothing.

    Parameters
    ----------
    grad : array_like
        The gradient of the convolution's output: (batch, num_filter, *spatial).
    data : array_like
        The images: (batch, channels, *spatial), with 1 to 6 spatial axes.
    kernel : int or tuple of int, optional
        The kernel's spatial size, which must be given. At least 1.
    num_filter : int, optional
        The number of filters. It is taken from `grad` when absent, and checked when given.
        At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    workspace : float, default 64
        A cap in MB on a call's temporary memory, beyond the output, copies of the weight or
        of its gradient, and one padded copy of the data. Kernels and rewrites split their
        work to fit, down to their smallest piece. An input that must be cast or made
        contiguous is copied first. At least 0. At most 1000000000.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.ConvolutionBackwardWeight(
    ...     [[[1.0, 10.0]]], [[[1.0, 2.0, 3.0, 4.0]]], kernel=2, stride=2
    ... )
    array([[[31., 42.]]])
    """

@overload
def ConvolutionBackwardWeight(
    grad: Any,
    data: Any,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Adder(
    data: _NumPys,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Slide a bank of filters over the data, and score each window by its negative L1 distance.

    This is AdderNet's layer, which has no multiplications.

        out[n, f, r] = bias[f] - sum of abs(data[n, c, r * stride + t * dilate] - weight[f, c, t])

    The shapes, the parameters and the dtypes are those of `Convolution`. A tap on zero padding or
    on a hole of `data_dilate` reads 0, so it still counts abs(weight). `opreg.backward` gives the
    true gradient, which is 0 where the data equals the weight, not AdderNet's smoothed one.

    Parameters
    ----------
    data : array_like
        The images: (batch, channels, *spatial), with 1 to 6 spatial axes.
    weight : array_like
        The filters: (num_filter, channels / num_group, *kernel).
    bias : array_like, optional
        One value per filter, added to its output.
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    activation : {'relu', 'relu6', 'leaky_relu', 'sigmoid', 'tanh', 'silu', 'gelu', 'gelu_tanh',
            'hardswish', 'hardsigmoid'}, optional
        Applied last, to each output x: 'relu' is max(x, 0); 'relu6' is min(max(x, 0), 6);
        'leaky_relu' is x, or slope * x below 0; 'sigmoid' is 1 / (1 + exp(-x)); 'tanh' is
        tanh(x); 'silu' is x * sigmoid(x); 'gelu' is x * (1 + erf(x / sqrt(2))) / 2;
        'gelu_tanh' is x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2; 'hardswish'
        is x * hardsigmoid(x); 'hardsigmoid' is min(max(x / 6 + 0.5, 0), 1). NaN stays NaN.
        Integers take only 'relu' and 'relu6'.
    slope : float, default 0.01
        The slope of 'leaky_relu' below 0. Other activations ignore it.
    no_bias : bool, optional
        Follows from whether a bias is passed. A contradiction is an error.
    workspace : float, default 64
        A cap in MB on a call's temporary memory, beyond the output, copies of the weight or
        of its gradient, and one padded copy of the data. Kernels and rewrites split their
        work to fit, down to their smallest piece. An input that must be cast or made
        contiguous is copied first. At least 0. At most 1000000000.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Adder([[[1.0, 2.0, 4.0, 8.0]]], [[[2.0, 3.0]]])
    array([[[-2., -1., -7.]]])
    """

@overload
def Adder(
    data: Any,
    weight: Any,
    bias: Any | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def QuantizedConvolution(
    data: _NumPys,
    data_scale: ArrayLike,
    data_zero_point: ArrayLike,
    weight: ArrayLike,
    weight_scale: ArrayLike,
    weight_zero_point: ArrayLike,
    output_scale: ArrayLike,
    output_zero_point: ArrayLike,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    residual_scale: ArrayLike | None = None,
    residual_zero_point: ArrayLike | None = None,
    layer_scale: ArrayLike | None = None,
    layer_zero_point: ArrayLike | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Convolve 8-bit data with 8-bit filters, and round the result to 8 bits: ONNX's QLinearConv.

    An integer q stands for the real number (q - zero_point) * scale. The shapes and the window are
    those of `Convolution`, and padding and the holes of `data_dilate` stand for a real 0.

        sum  = bias + the Convolution of (data - data_zero_point) and (weight - weight_zero_point)
        real = sum * data_scale * weight_scale + (residual - residual_zero_point) * residual_scale
        out  = round(activation(real) / output_scale) + output_zero_point

    A half is rounded to the even side, and the result is clamped to the dtype of
    `output_zero_point`. The sums are exact on every CPU. The rest may be worked out in float32,
    which can move a result that lies at a tie by one step. A scale must be positive and finite.
    There is no gradient.

    Many models round a layer's result to bytes before they add a residual. Given `layer_scale` and
    `layer_zero_point`, the first term of `real` is rounded and clamped by them in the same way.

    Parameters
    ----------
    data : array_like
        The images, in int8 or uint8: (batch, channels, *spatial).
    data_scale : array_like
        One number.
    data_zero_point : array_like
        One value of the data's dtype.
    weight : array_like
        The filters, in int8 or uint8: (num_filter, channels / num_group, *kernel).
    weight_scale : array_like
        One number, or one per filter.
    weight_zero_point : array_like
        One value of the weight's dtype, or one per filter.
    output_scale : array_like
        One number.
    output_zero_point : array_like
        One int8 or uint8 value. The output has its dtype.
    bias : array_like, optional
        One int32 per filter, in steps of data_scale * weight_scale.
    residual : array_like, optional
        An int8 or uint8 array of the output's shape.
    residual_scale : array_like, optional
        One number. It comes with the residual.
    residual_zero_point : array_like, optional
        One value of the residual's dtype. It comes with it too.
    layer_scale : array_like, optional
        One number, to whose multiples the layer is rounded before the residual is added.
    layer_zero_point : array_like, optional
        One int8 or uint8 value. It comes with `layer_scale`.
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    activation : {'relu', 'relu6', 'leaky_relu', 'sigmoid', 'tanh', 'silu', 'gelu', 'gelu_tanh',
            'hardswish', 'hardsigmoid'}, optional
        Any activation of `Convolution`, applied to the real value.
    slope : float, default 0.01
        The slope of 'leaky_relu' below 0. Other activations ignore it.
    no_bias : bool, optional
        Follows from whether a bias is passed. A contradiction is an error.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> data, weight = np.uint8([[[10, 12, 20]]]), np.int8([[[1, 2]]])
    >>> opreg.nd.QuantizedConvolution(
    ...     data, 0.5, np.uint8(10), weight, 0.25, np.int8(0), 0.25, np.uint8(100)
    ... )
    array([[[102, 111]]], dtype=uint8)
    """

@overload
def QuantizedConvolution(
    data: Any,
    data_scale: Any,
    data_zero_point: Any,
    weight: Any,
    weight_scale: Any,
    weight_zero_point: Any,
    output_scale: Any,
    output_zero_point: Any,
    bias: Any | None = None,
    residual: Any | None = None,
    residual_scale: Any | None = None,
    residual_zero_point: Any | None = None,
    layer_scale: Any | None = None,
    layer_zero_point: Any | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def DynamicQuantizedConvolution(
    data: _NumPys,
    weight: ArrayLike,
    weight_scale: ArrayLike,
    weight_zero_point: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Round float data to 256 steps over its own range, and convolve it with 8-bit filters.

    This is a layer of a dynamically quantised model: ONNX's DynamicQuantizeLinear, then ConvInteger
    or, with one tap, MatMulInteger, and the scaling back to floats. The shapes and the window are
    those of `Convolution`. The range is that of the whole batch, and includes 0.

        scale = (max(data, 0) - min(data, 0)) / 255, or 1 if that is 0
        zero  = round(-min(data, 0) / scale)
        steps = clip(round(data / scale), -zero, 255 - zero)
        sum   = the Convolution of steps and (weight - weight_zero_point)
        out   = activation(sum * scale * weight_scale + bias + residual)

    A half is rounded to the even side. The sums are exact on every CPU, and the rest is worked out
    in float32, as which all real inputs are read. One NaN or Inf in the data makes every output
    NaN. There is no gradient.

    Parameters
    ----------
    data : array_like
        The images: (batch, channels, *spatial).
    weight : array_like
        The filters, in int8 or uint8: (num_filter, channels / num_group, *kernel).
    weight_scale : array_like
        One number, or one per filter.
    weight_zero_point : array_like, optional
        One value of the weight's dtype, or one per filter, or else 0.
    bias : array_like, optional
        One number per filter.
    residual : array_like, optional
        An array of the output's shape, added after the bias and before the activation.
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    activation : {'relu', 'relu6', 'leaky_relu', 'sigmoid', 'tanh', 'silu', 'gelu', 'gelu_tanh',
            'hardswish', 'hardsigmoid'}, optional
        Applied last, to each output x: 'relu' is max(x, 0); 'relu6' is min(max(x, 0), 6);
        'leaky_relu' is x, or slope * x below 0; 'sigmoid' is 1 / (1 + exp(-x)); 'tanh' is
        tanh(x); 'silu' is x * sigmoid(x); 'gelu' is x * (1 + erf(x / sqrt(2))) / 2;
        'gelu_tanh' is x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2; 'hardswish'
        is x * hardsigmoid(x); 'hardsigmoid' is min(max(x / 6 + 0.5, 0), 1). NaN stays NaN.
        Integers take only 'relu' and 'relu6'.
    slope : float, default 0.01
        The slope of 'leaky_relu' below 0. Other activations ignore it.
    no_bias : bool, optional
        Follows from whether a bias is passed. A contradiction is an error.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> data, weight = np.float32([[[0.2, 1.3, 127.5]]]), np.int8([[[1, 2]]])
    >>> opreg.nd.DynamicQuantizedConvolution(data, weight, 0.25)
    array([[[ 0.75 , 64.125]]], dtype=float32)
    """

@overload
def DynamicQuantizedConvolution(
    data: Any,
    weight: Any,
    weight_scale: Any,
    weight_zero_point: Any | None = None,
    bias: Any | None = None,
    residual: Any | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    activation: str | None = None,
    slope: _Float = 0.01,
    no_bias: bool | _Int = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def IntegerConvolution(
    data: _NumPys,
    weight: ArrayLike,
    data_zero_point: ArrayLike | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Convolve 8-bit data with 8-bit filters, and return the int32 sums: ONNX's ConvInteger.

        out = the Convolution of (data - data_zero_point) and weight

    Padding and the holes of `data_dilate` stand for the zero point. The sums are exact on every
    CPU, and wrap around past the range of int32. Any kernel of `Convolution` can compute them, and
    an 8-bit `Convolution` calls this operator. There is no gradient.

    Parameters
    ----------
    data : array_like
        The images, in int8 or uint8: (batch, channels, *spatial).
    weight : array_like
        The filters, less their zero points: (num_filter, channels / num_group, *kernel).
        They are int8, uint8, or int16 from -255 to 255.
    data_zero_point : array_like, optional
        One value of the data's dtype, or else 0.
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.IntegerConvolution(np.uint8([[[10, 12, 20]]]), np.int8([[[1, 2]]]), np.uint8(10))
    array([[[ 4, 22]]], dtype=int32)
    """

@overload
def IntegerConvolution(
    data: Any,
    weight: Any,
    data_zero_point: Any | None = None,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def AdderBackwardData(
    grad: _NumPys,
    data: ArrayLike,
    weight: ArrayLike,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Carry the gradient of Adder's output back to its data.

        out[n, c, r * stride + t * dilate] -= s * grad[n, f, r]

    Here s is sign(data - weight) for each tap t of each window r. The parameters and the padding
    are those of `Adder`, for whose gradients of any order `opreg.backward` calls this. For complex
    inputs s is conjugated, and only the real part of Adder's output counts.

    Parameters
    ----------
    grad : array_like
        The gradient of Adder's output: (batch, num_filter, *spatial).
    data : array_like
        The images: (batch, channels, *spatial), with 1 to 6 spatial axes.
    weight : array_like
        The filters: (num_filter, channels / num_group, *kernel).
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    workspace : float, default 64
        A cap in MB on a call's temporary memory, beyond the output, copies of the weight or
        of its gradient, and one padded copy of the data. Kernels and rewrites split their
        work to fit, down to their smallest piece. An input that must be cast or made
        contiguous is copied first. At least 0. At most 1000000000.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.AdderBackwardData([[[3.0, 5.0]]], [[[1.0, 4.0]]], [[[2.0]]])
    array([[[ 3., -5.]]])
    """

@overload
def AdderBackwardData(
    grad: Any,
    data: Any,
    weight: Any,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def AdderBackwardWeight(
    grad: _NumPys,
    data: ArrayLike,
    weight: ArrayLike,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Carry the gradient of Adder's output back to its weight.

        out[f, c, t] = sum of s * grad[n, f, r]

    Here s is sign(data - weight) for each tap t of each window r. The parameters and the padding
    are those of `Adder`, for whose gradients of any order `opreg.backward` calls this. For complex
    inputs s is conjugated, and only the real part of Adder's output counts.

    Parameters
    ----------
    grad : array_like
        The gradient of Adder's output: (batch, num_filter, *spatial).
    data : array_like
        The images: (batch, channels, *spatial), with 1 to 6 spatial axes.
    weight : array_like
        The filters: (num_filter, channels / num_group, *kernel).
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    workspace : float, default 64
        A cap in MB on a call's temporary memory, beyond the output, copies of the weight or
        of its gradient, and one padded copy of the data. Kernels and rewrites split their
        work to fit, down to their smallest piece. An input that must be cast or made
        contiguous is copied first. At least 0. At most 1000000000.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.AdderBackwardWeight([[[3.0, 5.0]]], [[[1.0, 4.0]]], [[[2.0]]])
    array([[[2.]]])
    """

@overload
def AdderBackwardWeight(
    grad: Any,
    data: Any,
    weight: Any,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def AdderDataTangent(
    tangent: _NumPys,
    data: ArrayLike,
    weight: ArrayLike,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Carry a small change in Adder's data to its output.

        out[n, f, r] = -sum of s * tangent[n, c, r * stride + t * dilate]

    Here s is sign(data - weight) for each tap t of each window r. The parameters and the padding
    are those of `Adder`, for whose gradients of any order `opreg.backward` calls this. For complex
    inputs s is conjugated, and only the real part of Adder's output counts.

    Parameters
    ----------
    tangent : array_like
        The change in the data, of the same shape.
    data : array_like
        The images: (batch, channels, *spatial), with 1 to 6 spatial axes.
    weight : array_like
        The filters: (num_filter, channels / num_group, *kernel).
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    workspace : float, default 64
        A cap in MB on a call's temporary memory, beyond the output, copies of the weight or
        of its gradient, and one padded copy of the data. Kernels and rewrites split their
        work to fit, down to their smallest piece. An input that must be cast or made
        contiguous is copied first. At least 0. At most 1000000000.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.AdderDataTangent([[[3.0, 5.0]]], [[[1.0, 4.0]]], [[[2.0]]])
    array([[[ 3., -5.]]])
    """

@overload
def AdderDataTangent(
    tangent: Any,
    data: Any,
    weight: Any,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def AdderWeightTangent(
    tangent: _NumPys,
    data: ArrayLike,
    weight: ArrayLike,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Carry a small change in Adder's weight to its output.

        out[n, f, r] = sum of s * tangent[f, c, t]

    Here s is sign(data - weight) for each tap t of each window r. The parameters and the padding
    are those of `Adder`, for whose gradients of any order `opreg.backward` calls this. For complex
    inputs s is conjugated, and only the real part of Adder's output counts.

    Parameters
    ----------
    tangent : array_like
        The change in the weight, of the same shape.
    data : array_like
        The images: (batch, channels, *spatial), with 1 to 6 spatial axes.
    weight : array_like
        The filters: (num_filter, channels / num_group, *kernel).
    kernel : int or tuple of int, optional
        The kernel's spatial size. It is taken from the weight when absent, or where an axis
        is -1, and checked against the weight when given. At least -1.
    num_filter : int, optional
        The number of filters. It is taken from the weight when absent, and checked when
        given. At least 0.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    data_dilate : int or tuple of int, default 1
        The step from one input element to the next: zeros fill the holes, before padding.
        At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    pad_mode : {'zeros', 'reflect', 'replicate', 'circular', 'symmetric'}, default 'zeros'
        What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric
        do. Also spelt `padding_mode`.
    num_group : int, default 1
        Splits the channels and the filters into groups that are convolved apart. 0 means
        one group per input channel. At least 0. Also spelt `groups`.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data, the weight and the output to the
        end.
    workspace : float, default 64
        A cap in MB on a call's temporary memory, beyond the output, copies of the weight or
        of its gradient, and one padded copy of the data. Kernels and rewrites split their
        work to fit, down to their smallest piece. An input that must be cast or made
        contiguous is copied first. At least 0. At most 1000000000.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.AdderWeightTangent([[[3.0]]], [[[1.0, 4.0]]], [[[2.0]]])
    array([[[-3.,  3.]]])
    """

@overload
def AdderWeightTangent(
    tangent: Any,
    data: Any,
    weight: Any,
    *,
    kernel: _Ints = None,
    num_filter: _Int = None,
    stride: _Ints = 1,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    data_dilate: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    pad_mode: str | None = "zeros",
    padding_mode: str | None = "zeros",
    num_group: _Int = 1,
    groups: _Int = 1,
    layout: _Nested = "channels_first",
    workspace: _Float = 64,
    cudnn_tune: object = None,
    cudnn_off: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Pooling(
    data: _NumPys,
    *,
    kernel: _Ints = None,
    pool_type: str | None = "max",
    stride: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    global_pool: bool | _Int = False,
    pooling_convention: str | None = "valid",
    count_include_pad: bool | _Int = True,
    layout: _Nested = "channels_first",
    cudnn_off: object = None,
    p_value: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Take the maximum, the average or the sum of each window, channel by channel.

    On each axis the window spans K = dilate * (kernel - 1) + 1, and each pad must be below K. The
    output's size is (size + before + after - K) / stride + 1, rounded down, or up if
    `pooling_convention` is "full". The last window may then reach past the padding, and an average
    never counts that part. A pad of "same" gives the same size under both conventions.

    Padding is never the maximum, and a NaN reaches every window that holds it. Rounding up or
    dilating can leave a window with no data. Its maximum is -inf, or the lowest integer, its sum
    is 0, and its average is NaN if it counts no padding either.

    The output has the data's dtype, except that integers and bools give an int64 sum and a float64
    average. float16 and bfloat16 are summed in float32. Complex numbers have no maximum.

    The gradient of a maximum goes to one element: the window's first NaN, or else the first that
    has the maximum's value, in the order of the spatial axes. Gradients of any order work.

    Parameters
    ----------
    data : array_like
        The images: (batch, channels, *spatial), with 1 to 3 spatial axes.
    kernel : int or tuple of int, optional
        The window's size. It is needed unless `global_pool`. At least 1.
    pool_type : {'max', 'avg', 'sum'}, default 'max'
        What a window gives: its maximum, its average or its sum.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    global_pool : bool, default False
        Pool each whole image, and ignore the parameters that describe a window.
    pooling_convention : {'valid', 'full'}, default 'valid'
        Whether the number of windows is rounded down ('valid') or up ('full').
    count_include_pad : bool, default True
        Whether an average counts padding as zeros.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data and the output last.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Pooling([[[1.0, 5.0, 2.0, 4.0, 3.0]]], kernel=2, stride=2)
    array([[[5., 4.]]])
    >>> opreg.nd.Pooling(
    ...     [[[1.0, 5.0, 2.0, 4.0, 7.0]]], kernel=2, stride=2, pool_type="avg",
    ...     pooling_convention="full",
    ... )
    array([[[3., 3., 7.]]])
    """

@overload
def Pooling(
    data: Any,
    *,
    kernel: _Ints = None,
    pool_type: str | None = "max",
    stride: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    global_pool: bool | _Int = False,
    pooling_convention: str | None = "valid",
    count_include_pad: bool | _Int = True,
    layout: _Nested = "channels_first",
    cudnn_off: object = None,
    p_value: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def PoolingBackward(
    grad: _NumPys,
    data: ArrayLike,
    *,
    kernel: _Ints = None,
    pool_type: str | None = "max",
    stride: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    global_pool: bool | _Int = False,
    pooling_convention: str | None = "valid",
    count_include_pad: bool | _Int = True,
    layout: _Nested = "channels_first",
    cudnn_off: object = None,
    p_value: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Carry the gradient of a pooling's output back to its data.

    `backward("Pooling", ...)` calls it, with the pooling's own data and parameters. The output has
    the data's shape. Only a maximum reads the data's values, to find where each gradient goes.

    Parameters
    ----------
    grad : array_like
        The gradient of the output.
    data : array_like
        The data of the pooling.
    kernel : int or tuple of int, optional
        The window's size. It is needed unless `global_pool`. At least 1.
    pool_type : {'max', 'avg', 'sum'}, default 'max'
        What a window gives: its maximum, its average or its sum.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    global_pool : bool, default False
        Pool each whole image, and ignore the parameters that describe a window.
    pooling_convention : {'valid', 'full'}, default 'valid'
        Whether the number of windows is rounded down ('valid') or up ('full').
    count_include_pad : bool, default True
        Whether an average counts padding as zeros.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data and the output last.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.PoolingBackward([[[10.0, 20.0]]], [[[1.0, 5.0, 4.0, 2.0]]], kernel=2, stride=2)
    array([[[ 0., 10., 20.,  0.]]])
    """

@overload
def PoolingBackward(
    grad: Any,
    data: Any,
    *,
    kernel: _Ints = None,
    pool_type: str | None = "max",
    stride: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    global_pool: bool | _Int = False,
    pooling_convention: str | None = "valid",
    count_include_pad: bool | _Int = True,
    layout: _Nested = "channels_first",
    cudnn_off: object = None,
    p_value: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def PoolingTangent(
    tangent: _NumPys,
    data: ArrayLike,
    *,
    kernel: _Ints = None,
    pool_type: str | None = "max",
    stride: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    global_pool: bool | _Int = False,
    pooling_convention: str | None = "valid",
    count_include_pad: bool | _Int = True,
    layout: _Nested = "channels_first",
    cudnn_off: object = None,
    p_value: object = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Carry a small change of the data forward through a max pooling.

    Each output is the element of `tangent` at the place of its window's maximum in `data`. Second
    derivatives and forward mode call it. An average or a sum needs only `Pooling` for that.

    Parameters
    ----------
    tangent : array_like
        The change, which has the data's shape.
    data : array_like
        The data of the pooling.
    kernel : int or tuple of int, optional
        The window's size. It is needed unless `global_pool`. At least 1.
    pool_type : {'max', 'avg', 'sum'}, default 'max'
        What a window gives: its maximum, its average or its sum.
    stride : int or tuple of int, default 1
        The step from one window to the next. At least 1.
    pad : int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'},
            default 0
        What is added before and after each spatial axis. A negative pad crops, after the
        other side has been padded. 'same' gives ceil(size / stride) outputs, and puts an
        odd unit last, as 'same_upper' does; 'same_lower' puts it first. Also spelt
        `padding`.
    dilate : int or tuple of int, default 1
        The step from one tap of the kernel to the next. At least 1. Also spelt `dilation`.
    global_pool : bool, default False
        Pool each whole image, and ignore the parameters that describe a window.
    pooling_convention : {'valid', 'full'}, default 'valid'
        Whether the number of windows is rounded down ('valid') or up ('full').
    count_include_pad : bool, default True
        Whether an average counts padding as zeros.
    layout : {'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'},
            default 'channels_first'
        Channels-last moves the channel axis of the data and the output last.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.PoolingTangent([[[6.0, 7.0, 8.0, 9.0]]], [[[1, 5, 4, 2]]], kernel=2, stride=2)
    array([[[7., 8.]]])
    """

@overload
def PoolingTangent(
    tangent: Any,
    data: Any,
    *,
    kernel: _Ints = None,
    pool_type: str | None = "max",
    stride: _Ints = 1,
    pad: _Nested = 0,
    padding: _Nested = 0,
    dilate: _Ints = 1,
    dilation: _Ints = 1,
    global_pool: bool | _Int = False,
    pooling_convention: str | None = "valid",
    count_include_pad: bool | _Int = True,
    layout: _Nested = "channels_first",
    cudnn_off: object = None,
    p_value: object = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def FullyConnected(
    data: _NumPys,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    num_hidden: _Int = None,
    no_bias: bool | _Int = None,
    flatten: bool | _Int = True,
    activation: str | None = None,
    slope: _Float = 0.01,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Multiply each row of the data by a matrix: a dense, or linear, layer.

        out[n, h] = activation(sum of data[n, f] * weight[h, f] + bias[h] + residual[n, h])

    The sum is over the features f, and nothing is conjugated. The dtypes are as in `Convolution`.
    This is also a channels-last convolution with one tap, so it runs on the kernels of
    `Convolution` as well as on its own.

    Parameters
    ----------
    data : array_like
        The rows: (batch, features), or any shape that `flatten` describes.
    weight : array_like
        The matrix: (num_hidden, features).
    bias : array_like, optional
        One value per hidden unit, added to its output.
    residual : array_like, optional
        An array of the output's shape, added after the bias and before the activation.
    num_hidden : int, optional
        The outputs for each row. It is taken from the weight when absent, and checked when
        given. At least 0.
    no_bias : bool, optional
        Follows from whether a bias is passed. A contradiction is an error.
    flatten : bool, default True
        If True, all axes after the first are the features, so (8, 4, 5) gives (8,
        num_hidden). If False only the last is, so it gives (8, 4, num_hidden).
    activation : {'relu', 'relu6', 'leaky_relu', 'sigmoid', 'tanh', 'silu', 'gelu', 'gelu_tanh',
            'hardswish', 'hardsigmoid'}, optional
        Applied last, to each output x: 'relu' is max(x, 0); 'relu6' is min(max(x, 0), 6);
        'leaky_relu' is x, or slope * x below 0; 'sigmoid' is 1 / (1 + exp(-x)); 'tanh' is
        tanh(x); 'silu' is x * sigmoid(x); 'gelu' is x * (1 + erf(x / sqrt(2))) / 2;
        'gelu_tanh' is x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2; 'hardswish'
        is x * hardsigmoid(x); 'hardsigmoid' is min(max(x / 6 + 0.5, 0), 1). NaN stays NaN.
        Integers take only 'relu' and 'relu6'.
    slope : float, default 0.01
        The slope of 'leaky_relu' below 0. Other activations ignore it.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.FullyConnected([[1.0, 2.0]], [[1.0, 10.0], [-1.0, 0.0]], activation="relu")
    array([[21.,  0.]])
    """

@overload
def FullyConnected(
    data: Any,
    weight: Any,
    bias: Any | None = None,
    residual: Any | None = None,
    *,
    num_hidden: _Int = None,
    no_bias: bool | _Int = None,
    flatten: bool | _Int = True,
    activation: str | None = None,
    slope: _Float = 0.01,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def MatMul(
    a: _NumPys,
    b: ArrayLike,
    *,
    transpose_a: bool | _Int = False,
    transpose_b: bool | _Int = False,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Multiply matrices, or stacks of them, as `numpy.matmul` does.

        out[..., m, n] = sum over k of a[..., m, k] * b[..., k, n]

    Each input has two axes or more, and those before the last two broadcast together. Nothing is
    conjugated, and the dtypes are as in `Convolution`. Each product is also one group of a
    convolution with one tap, so it runs on the kernels of `Convolution` as well as on its own.
    By default those take integers, complex numbers, and a `b` that is one bound matrix.

    Parameters
    ----------
    a : array_like
        The left matrices: (..., rows, depth).
    b : array_like
        The right matrices: (..., depth, columns).
    transpose_a : bool, default False
        If True, `a` is (..., depth, rows).
    transpose_b : bool, default False
        If True, `b` is (..., columns, depth).
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.MatMul([[1.0, 2.0]], [[1.0, 10.0], [-1.0, 0.0]], transpose_b=True)
    array([[21., -1.]])
    """

@overload
def MatMul(
    a: Any,
    b: Any,
    *,
    transpose_a: bool | _Int = False,
    transpose_b: bool | _Int = False,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Attention(
    query: _NumPys,
    key: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    scale: _Float = None,
    causal: bool | _Int = False,
    cached: bool | _Int = False,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Average the values for each query, weighted by how well it matches each key.

        out = softmax(query @ key.T * scale + mask) @ value

    This is PyTorch's `scaled_dot_product_attention`, without dropout. If key and value have fewer
    heads, each serves a run of neighbouring heads of the query, as with `enable_gqa=True`.

    A query gets zeros if False, -inf or `causal` hides every key from it. A finite number in the
    mask is only added, so a row of the lowest float32 weighs all keys alike. float16 and bfloat16
    are computed in float32.

    The built-in kernels never hold all the scores, so their memory does not grow with the square
    of the length.

    Parameters
    ----------
    query : array_like
        (batch, heads, queries, width).
    key : array_like
        (batch, key heads, keys, width). The key heads must divide the heads.
    value : array_like
        (batch, key heads, keys, any width). The output has this width.
    mask : array_like, optional
        It broadcasts to (batch, heads, queries, keys). A boolean one is True where a query
        may see a key. Any other is added to the scores, in float32 unless they are float64.
    scale : float, optional
        Multiplies the products. When absent it is 1 / sqrt(width), and kernels see that.
    causal : bool, default False
        If True, query i sees only the keys 0 to i, however many there are. A mask applies
        as well.
    cached : bool, default False
        If True, the queries go with the last keys, and those before are a decoder's cache.
        Under `causal`, query i then sees the keys 0 to i + keys - queries.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> zeros, value = np.zeros((1, 1, 2, 1)), np.array([2.0, 4.0]).reshape(1, 1, 2, 1)
    >>> opreg.nd.Attention(zeros, zeros, value, causal=True).ravel()
    array([2., 3.])
    """

@overload
def Attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any | None = None,
    *,
    scale: _Float = None,
    causal: bool | _Int = False,
    cached: bool | _Int = False,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Recurrent(
    data: _NumPys,
    weight: ArrayLike,
    recurrence: ArrayLike,
    bias: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    state: ArrayLike | None = None,
    cell: ArrayLike | None = None,
    peepholes: ArrayLike | None = None,
    *,
    mode: str | None = "lstm",
    hidden_size: _Int = None,
    direction: str | None = "forward",
    batch_first: bool | _Int = False,
    activations: _Nested = None,
    clip: _Float = None,
    linear_before_reset: bool | _Int = False,
    coupled: bool | _Int = False,
    out: tuple[NDArray[Any], ...] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> tuple[NDArray[Any], ...]:
    """Run one recurrent layer along a batch of sequences: an LSTM, a GRU or a plain RNN.

    At each step, every gate takes the sum `x @ weight.T + h @ recurrence.T + bias`, of the step's
    data x and the hidden state h. With `activations` of (f, g, k), the next state is:

        "rnn"    h = f(sum)
        "gru"    z, r = f(sum), f(sum);  n = g(sum, with r * h in place of h)
                 h = (1 - z) * n + z * h
        "lstm"   i, o, forget = f(sum), f(sum), f(sum);  c = forget * c + i * g(sum)
                 h = o * k(c)

    The weights are laid out as in ONNX, with the gates in the order in which they appear above.
    PyTorch's order is (i, forget, g, o) and (r, z, n), and its GRU has `linear_before_reset`.

    The first output is h at every step: (length, batch, directions x hidden size), or with the
    batch first. Then come the last h and, for an LSTM, the last c, each shaped as `state` is.
    float16 and bfloat16 are computed in float32.

    Parameters
    ----------
    data : array_like
        (length, batch, features), or with the batch first.
    weight : array_like
        Multiplies the data: (directions, gates x hidden size, features).
    recurrence : array_like
        Multiplies h: (directions, gates x hidden size, hidden size).
    bias : array_like, optional
        The weight's, and then the recurrence's: (directions, 2 x gates x hidden size).
    lengths : array_like, optional
        The steps in each sequence: (batch,) integers, clipped to the data's length. Past
        its end a sequence gives zeros, and one of no steps has last states of zero.
    state : array_like, optional
        The first h: (directions, batch, hidden size), or else 0.
    cell : array_like, optional
        An LSTM's first c, in the same way.
    peepholes : array_like, optional
        An LSTM's gates i, o and forget add these times c, which for o is the new c:
        (directions, 3 x hidden size).
    mode : {'lstm', 'gru', 'rnn'}, default 'lstm'
        The kind of layer.
    hidden_size : int, optional
        It is taken from the weights when absent, and checked when given. At least 0.
    direction : {'forward', 'reverse', 'bidirectional'}, default 'forward'
        'reverse' starts at each sequence's last step. 'bidirectional' runs forward with the
        first set of weights, and in reverse with the second.
    batch_first : bool, default False
        If True, the data and the first output are (batch, length, ...).
    activations : A name, or a sequence of names, optional
        The functions f, g and k, as far as the mode has them, by the names that
        `Activation` takes, except 'leaky_relu'. When absent, a gate has 'sigmoid' and all
        else 'tanh', and kernels see that.
    clip : float, optional
        Limits the size of each sum, before its function. At least 0.
    linear_before_reset : bool, default False
        If True, a GRU's r multiplies `h @ recurrence.T` and its bias, in place of h.
    coupled : bool, default False
        If True, an LSTM's forget gate is 1 - i.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> x, one = np.ones((3, 1, 1)), np.ones((1, 1, 1))
    >>> every, last = opreg.nd.Recurrent(x, one, one, mode="rnn", activations="relu")
    >>> every.ravel(), last.ravel()
    (array([1., 2., 3.]), array([3.]))
    """

@overload
def Recurrent(
    data: Any,
    weight: Any,
    recurrence: Any,
    bias: Any | None = None,
    lengths: Any | None = None,
    state: Any | None = None,
    cell: Any | None = None,
    peepholes: Any | None = None,
    *,
    mode: str | None = "lstm",
    hidden_size: _Int = None,
    direction: str | None = "forward",
    batch_first: bool | _Int = False,
    activations: _Nested = None,
    clip: _Float = None,
    linear_before_reset: bool | _Int = False,
    coupled: bool | _Int = False,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Softmax(
    data: _NumPys,
    *,
    axis: _Int = -1,
    log: bool | _Int = False,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Turn scores into shares that add up to 1 along an axis: exp(x) / sum(exp(x)).

    No score is too large. One of -inf gets 0, so it serves as a mask. If the scores along the axis
    hold NaN or +inf, or nothing but -inf, all their results are NaN.

    Parameters
    ----------
    data : array_like
        Floats of any shape. float16 and bfloat16 are computed in float32.
    axis : int, default -1
        The axis to work along. Kernels see it counted from the end, so the last axis is
        always -1.
    log : bool, default False
        Return the logarithm, as `log_softmax` does.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Softmax([[1000.0, 1000.0], [0.0, -np.inf]])
    array([[0.5, 0.5],
           [1. , 0. ]])
    """

@overload
def Softmax(
    data: Any,
    *,
    axis: _Int = -1,
    log: bool | _Int = False,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def LayerNorm(
    data: _NumPys,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    *,
    axis: _Int = -1,
    eps: _Float = 1e-05,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Give the values along an axis a mean of 0 and a variance of 1, then scale and shift them.

        out = (data - mean) / sqrt(variance + eps) * gamma + beta

    The variance is the mean of the squared distances from the mean. Data with a large offset loses
    no digits, and no square overflows. The output's dtype is `numpy.result_type` of the inputs.

    A kernel always gets all three inputs. Where a call leaves out gamma or beta, it gets ones or
    zeros. For several axes, or for an RMS, instance or group norm, see `Normalize`.

    Parameters
    ----------
    data : array_like
        Floats of any shape. float16 and bfloat16 are computed in float32.
    gamma : array_like, optional
        One factor for each position along the axis.
    beta : array_like, optional
        One shift for each position along the axis.
    axis : int, default -1
        The axis to work along. Kernels see it counted from the end, so the last axis is
        always -1.
    eps : float, default 1e-05
        Is added to the variance. At least 0.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.LayerNorm([[1.0, 3.0], [50.0, 10.0]], [1.0, 2.0], [0.0, 100.0], eps=0)
    array([[ -1., 102.],
           [  1.,  98.]])
    """

@overload
def LayerNorm(
    data: Any,
    gamma: Any | None = None,
    beta: Any | None = None,
    *,
    axis: _Int = -1,
    eps: _Float = 1e-05,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Normalize(
    data: _NumPys,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    *,
    axis: _Ints = -1,
    center: bool | _Int = True,
    eps: _Float = 1e-05,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Normalise as `LayerNorm` does, but over any axes, and with factors that broadcast.

    An RMS norm is `center=False`. The instance norm of (batch, channels, y, x) images is
    `axis=(2, 3)`, with gamma and beta of shape (channels, 1, 1). For a group norm, first reshape
    them to (batch, groups, channels of a group, pixels), and give gamma and beta the shape
    (groups, channels of a group, 1).

    Parameters
    ----------
    data : array_like
        Floats of any shape. float16 and bfloat16 are computed in float32.
    gamma : array_like, optional
        The factors, which broadcast to the data as in NumPy.
    beta : array_like, optional
        The shifts, which broadcast likewise.
    axis : int or tuple of int, default -1
        The axis or axes to work along. Kernels see it counted from the end, so the last
        axis is always -1.
    center : bool, default True
        If False, the mean counts as 0.
    eps : float, default 1e-05
        Is added to the variance. At least 0.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Normalize([[1.0, 7.0], [-2.0, 2.0]], [[10.0], [3.0]], center=False, eps=0)
    array([[ 2., 14.],
           [-3.,  3.]])
    """

@overload
def Normalize(
    data: Any,
    gamma: Any | None = None,
    beta: Any | None = None,
    *,
    axis: _Ints = -1,
    center: bool | _Int = True,
    eps: _Float = 1e-05,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Reduce(
    data: _NumPys,
    *,
    kind: str | None = "sum",
    axis: _Ints = None,
    keepdims: bool | _Int = False,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Make one number of the values along some axes: their sum, mean, maximum and so on.

    The output has the data's dtype. A NaN stays, in a maximum too. The error of a sum does not grow
    with its length, and a sum, a mean or a norm overflows only if its result does not fit. An
    integer result is cut toward zero, and saturates.

    Parameters
    ----------
    data : array_like
        Floats or integers, of any shape.
    kind : {'sum', 'mean', 'max', 'min', 'prod', 'sum_abs', 'sum_square', 'norm'}, default 'sum'
        What to compute. 'norm' is the root of the sum of squares.
    axis : int or tuple of int, optional
        The axis or axes to reduce, by default all. Kernels see it counted from the end, so
        the last axis is always -1.
    keepdims : bool, default False
        Keep those axes, with size 1.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Reduce([[3.0, 4.0], [5.0, 12.0]], kind="norm", axis=1)
    array([ 5., 13.])
    """

@overload
def Reduce(
    data: Any,
    *,
    kind: str | None = "sum",
    axis: _Ints = None,
    keepdims: bool | _Int = False,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Activation(
    data: _NumPys,
    *,
    act_type: str | None = None,
    slope: _Float = 0.01,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Apply an activation function to each element of an array.

    The output has the data's shape and dtype. In float32, each value is within 2e-6 of the true
    one, relative to max(1, abs(value)), and an infinite input gives the function's limit. float16
    and bfloat16 are computed in float32. Right after a convolution or `FullyConnected`, that
    operator's own `activation` parameter is faster, as it saves a pass over the array.

    Parameters
    ----------
    data : array_like
        An array of any shape.
    act_type : {'relu', 'relu6', 'leaky_relu', 'sigmoid', 'tanh', 'silu', 'gelu', 'gelu_tanh',
            'hardswish', 'hardsigmoid', 'softrelu', 'softsign'}, optional
        The function, which must be given: 'relu' is max(x, 0); 'relu6' is min(max(x, 0),
        6); 'leaky_relu' is x, or slope * x below 0; 'sigmoid' is 1 / (1 + exp(-x)); 'tanh'
        is tanh(x); 'silu' is x * sigmoid(x); 'gelu' is x * (1 + erf(x / sqrt(2))) / 2;
        'gelu_tanh' is x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2; 'hardswish'
        is x * hardsigmoid(x); 'hardsigmoid' is min(max(x / 6 + 0.5, 0), 1); 'softrelu' is
        log(1 + exp(x)); 'softsign' is x / (1 + abs(x)). NaN stays NaN. Integers take only
        'relu' and 'relu6'.
    slope : float, default 0.01
        The slope of 'leaky_relu' below 0. Other activations ignore it.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Activation([-2.0, 0.0, 3.0], act_type="leaky_relu", slope=0.25)
    array([-0.5,  0. ,  3. ])
    """

@overload
def Activation(
    data: Any,
    *,
    act_type: str | None = None,
    slope: _Float = 0.01,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Elementwise(
    x0: _NumPys,
    x1: ArrayLike | None = None,
    x2: ArrayLike | None = None,
    x3: ArrayLike | None = None,
    x4: ArrayLike | None = None,
    x5: ArrayLike | None = None,
    x6: ArrayLike | None = None,
    x7: ArrayLike | None = None,
    *,
    program: str | None = None,
    to: _Nested = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Run a short program on each element of arrays that broadcast together, in one pass.

    A program is a list of steps, named v0, v1 and so on in order, and the last is the result. Each
    step calls one function on inputs (x0 to x7), earlier steps or numbers.

    The functions are add, sub, mul, div, neg, abs, reciprocal, max, min, pow, round, floor, ceil,
            sign, sqrt, exp, expm1, log, sin, cos, erf, less, less_equal, greater, greater_equal,
            equal, where, elu, mish, relu, relu6, leaky_relu, sigmoid, tanh, silu, gelu, gelu_tanh,
            hardswish, hardsigmoid, softrelu, softsign.

    A comparison gives 0 or 1, `where` tests for nonzero, `max` and `min` keep a NaN, and `round`
    takes a tie to the even side. The second argument of `leaky_relu` and `elu` is their factor.

    The floats among the inputs must share a dtype. float16 and bfloat16 are computed in float32.
    An input of int8, uint8, int32 is read as float32, and one of bool as 0 or 1. For bytes, the
    result is rounded and saturated, and a NaN becomes the lowest value. So one pass can dequantise,
    compute and quantise.

    If an input is int64, the program computes in int64 instead, which wraps around, as a result of
    int32 does. It then takes no floats, and its functions are add, sub, mul, neg, abs, sign, max,
            min, where, equal, less, less_equal, greater, greater_equal, floor_div.
    The last rounds down, and gives 0 for a divisor of 0.

    A kernel finds the program already parsed: see `opreg.elementwise.Program`.

    Parameters
    ----------
    x0 : array_like
        What the program calls x0.
    x1 : array_like, optional
        What the program calls x1.
    x2 : array_like, optional
        What the program calls x2.
    x3 : array_like, optional
        What the program calls x3.
    x4 : array_like, optional
        What the program calls x4.
    x5 : array_like, optional
        What the program calls x5.
    x6 : array_like, optional
        What the program calls x6.
    x7 : array_like, optional
        What the program calls x7.
    program : str, optional
        The steps, with a semicolon between them.
    to : {'int8', 'uint8', 'bool', 'int32'}, optional
        The output's dtype, if no float.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Elementwise([6.0, -8.0], 1.0, program="v0 = mul(x0, 0.5); v1 = max(v0, x1)")
    array([3., 1.])
    """

@overload
def Elementwise(
    x0: Any,
    x1: Any | None = None,
    x2: Any | None = None,
    x3: Any | None = None,
    x4: Any | None = None,
    x5: Any | None = None,
    x6: Any | None = None,
    x7: Any | None = None,
    *,
    program: str | None = None,
    to: _Nested = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Cast(
    data: _NumPys,
    *,
    to: _Nested = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Convert each element to another dtype, as NumPy's `astype` does.

    A float is cut toward zero to make an integer, and the result is undefined if that does not fit.

    Parameters
    ----------
    data : array_like
        An array of any shape.
    to : {'bool', 'int8', 'int16', 'int32', 'int64', 'uint8', 'uint16', 'uint32', 'uint64',
            'float16', 'bfloat16', 'float32', 'float64'}, optional
        The output's dtype, which must be given.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Cast([-1.7, 0.2, 2.9], to="int8")
    array([-1,  0,  2], dtype=int8)
    """

@overload
def Cast(
    data: Any,
    *,
    to: _Nested = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def SpecialFunction(
    data: _NumPys,
    *,
    function: str | None = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Apply the sigmoid, or the standard normal distribution or its density, to each element.

    The activations' gradient rules call it, so that they work on any library's arrays. Unlike
    `Activation`, it keeps the digits of a tiny result.

    Parameters
    ----------
    data : array_like
        An array of any shape.
    function : {'sigmoid', 'normal_cdf', 'normal_pdf'}, optional
        The function, which must be given.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.SpecialFunction([-np.inf, 0.0, 1.0], function="normal_cdf").round(3)
    array([0.   , 0.5  , 0.841])
    """

@overload
def SpecialFunction(
    data: Any,
    *,
    function: str | None = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Assemble(
    x0: _NumPys,
    x1: ArrayLike | None = None,
    x2: ArrayLike | None = None,
    x3: ArrayLike | None = None,
    x4: ArrayLike | None = None,
    x5: ArrayLike | None = None,
    x6: ArrayLike | None = None,
    x7: ArrayLike | None = None,
    *,
    shape: _Ints = (),
    pieces: _Nested = (),
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Build an array by copying strided boxes of other arrays, in one pass.

    Transposes, slices, tiles, joins and padding are all such copies. The output and each input
    count as one run, in C order. A piece of the sizes (m, n) copies, for each i < m and j < n:

        out[target_offset + i * target_strides[0] + j * target_strides[1]] =
            x[source_offset + i * source_strides[0] + j * source_strides[1]]

    The pieces must fill the output, and not overlap in it. The inputs share one dtype, of any kind.

    Parameters
    ----------
    x0 : array_like
        An array to copy from.
    x1 : array_like, optional
        An array to copy from.
    x2 : array_like, optional
        An array to copy from.
    x3 : array_like, optional
        An array to copy from.
    x4 : array_like, optional
        An array to copy from.
    x5 : array_like, optional
        An array to copy from.
    x6 : array_like, optional
        An array to copy from.
    x7 : array_like, optional
        An array to copy from.
    shape : int or tuple of int, default ()
        The output's shape. At least 0.
    pieces : A sequence of tuples, default ()
        For each box: (input number, sizes, source offset, source strides, target offset,
        target strides), all in elements. A stride may be negative, and a source's may be 0.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> backwards, repeated = (0, [3], 2, [-1], 0, [1]), (1, [2], 0, [0], 3, [1])
    >>> opreg.nd.Assemble([1, 2, 3], [9], shape=5, pieces=[backwards, repeated])
    array([3, 2, 1, 9, 9])
    """

@overload
def Assemble(
    x0: Any,
    x1: Any | None = None,
    x2: Any | None = None,
    x3: Any | None = None,
    x4: Any | None = None,
    x5: Any | None = None,
    x6: Any | None = None,
    x7: Any | None = None,
    *,
    shape: _Ints = (),
    pieces: _Nested = (),
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Resample(
    data: _NumPys,
    indices: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    axis: _Int = 0,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Pick positions along an axis, or take weighted sums of them.

    Without weights this is `numpy.take`, as in a look-up of embeddings: the axes of `indices` take
    the place of `axis`. With weights, each pick is multiplied by its weight, and the last axis of
    `indices` is summed. That is one axis of a linear or cubic resize.

    A negative index counts from the end. An index that is still outside the axis means the nearest
    end of it, as in MXNet's `take`.

    Parameters
    ----------
    data : array_like
        The array to pick from.
    indices : array_like
        Positions on the axis, in any shape.
    weights : array_like, optional
        The factor for each index.
    axis : int, default 0
        The axis to pick along. Kernels see it counted from the end, so the last axis is
        always -1.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Resample([10.0, 20.0, 40.0], [2, 0, -2])
    array([40., 10., 20.])
    >>> opreg.nd.Resample([10.0, 20.0, 40.0], [[0, 1], [1, 2]], [[0.5, 0.5], [0.75, 0.25]])
    array([15., 25.])
    """

@overload
def Resample(
    data: Any,
    indices: Any,
    weights: Any | None = None,
    *,
    axis: _Int = 0,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Filter(
    data: _NumPys,
    weights: ArrayLike | None = None,
    fill: ArrayLike | None = None,
    *,
    kernel: _Ints = None,
    start: _Ints = None,
    shape: _Ints = None,
    modes: _Nested = None,
    passes: _Ints = None,
    folds: _Ints = None,
    skip_zeros: bool | _Int = False,
    sums: str | None = "float64",
    freedom: str | None = "none",
    to: _Nested = None,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Correlate an array of any rank with one kernel, or with one short kernel along each axis.

    This is what `scipy.ndimage` computes, for one channel of integers or floats. On one axis,
    `result[i]` is the sum over t of `weights[t] * data[start + i + t]`, where the data goes on
    beyond its ends as `modes` says. The sums are direct, so a NaN stays in its windows.

    With `passes`, the data is extended once and then filtered along each of those axes in turn.
    Each pass gives values of the output's dtype.

    The order of a sum is that of `scipy.ndimage`. One kernel's products are added to 0 as they lie
    in memory. A pass begins with its last tap, and goes on from its first. A folded pass begins
    with its centre. From the outside in, it then adds each weight of its first half times the sum,
    or the difference, of the element under it and the opposite one.

    A mean adds up a line's first window. Each later sum is the one before, plus the difference of
    the element that enters and the one that leaves. NaN and Inf count as 0 in that running sum.

    A sum becomes an integer as in C on x86. It is cut toward zero to an int32, or to an int64 for
    uint32 and wider, and then wrapped. NaN, and a sum that does not fit, give that type's lowest
    value. Only a uint64 takes sums up to 2**64, and is 0 beyond.

    Each part of complex data is filtered with each part of the weights, and nothing is conjugated.
    Kernels see only those real filters. Complex weights take one pass at most, with two `folds`.

    Parameters
    ----------
    data : array_like
        Integers, float32, float64, or complex numbers.
    weights : array_like, optional
        The kernel, which may be flattened, or the kernels of the passes, joined. Without
        it, the one pass takes the mean of its window.
    fill : array_like, optional
        The one value of a constant border, or 0.
    kernel : int or tuple of int, optional
        The taps on each axis, if the weights' shape does not say. At least 1. At most
        281474976710656.
    start : int or tuple of int, optional
        Where the first window begins on each axis, by default at 0. At least
        -281474976710656. At most 281474976710656.
    shape : int or tuple of int, optional
        The output's shape, which by default is the data's. At least 0.
    modes : A word, or one for each axis, optional
        'constant', the default, or a `pad_mode` other than 'zeros'.
    passes : int or tuple of int, optional
        The axes of a separable filter, in order. At least 0.
    folds : int or tuple of int, optional
        For each pass, 1 to fold by sums, -1 by differences, or else 0.
    skip_zeros : bool, default False
        Let one kernel's zeros ignore even NaN and Inf.
    sums : {'float32', 'float64'}, default 'float64'
        The dtype of the arithmetic.
    freedom : {'none', 'fuse', 'reorder'}, default 'none'
        What a kernel may do for speed: nothing, fuse each product with its addition, or
        also add in any order.
    to : {'float32', 'float64', 'complex64', 'complex128', 'int8', 'int16', 'int32', 'int64',
            'uint8', 'uint16', 'uint32', 'uint64'}, optional
        The output's dtype, which by default is the data's.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Filter([1, 2, 4, 8], [-1, 0, 1], start=-1, modes="replicate")
    array([1, 3, 6, 4])
    >>> opreg.nd.Filter([[1.0, 3.0, 8.0]], kernel=(1, 2), passes=1, modes="circular")  # a mean
    array([[2. , 5.5, 4.5]])
    """

@overload
def Filter(
    data: Any,
    weights: Any | None = None,
    fill: Any | None = None,
    *,
    kernel: _Ints = None,
    start: _Ints = None,
    shape: _Ints = None,
    modes: _Nested = None,
    passes: _Ints = None,
    folds: _Ints = None,
    skip_zeros: bool | _Int = False,
    sums: str | None = "float64",
    freedom: str | None = "none",
    to: _Nested = None,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...
@overload
def Polyphase(
    data: _NumPys,
    phases: ArrayLike,
    *,
    count: _Int = None,
    down: _Int = 1,
    first: _Int = 0,
    out: NDArray[Any] | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> NDArray[Any]:
    """Change the rate of signals by up / down, and compute only the samples that are kept.

    With `sample, phase = divmod(first + i * down, up)`, `result[..., i]` is the sum over t of
    `phases[phase, t] * data[..., sample + t]`. The data must hold every sample that this reads.

    Either input may be complex, but kernels see only real ones. If both are, each sample and each
    tap comes as a pair, on a last axis. As in SciPy, a term is then the sum of its two products,
    and the terms are added in order, with nothing fused.

    Parameters
    ----------
    data : array_like
        The signals, along the last axis.
    phases : array_like
        One short filter for each phase, as (up, taps).
    count : int, optional
        The outputs of each signal, by default all there are. At least 0.
    down : int, default 1
        The phases between outputs. At least 1. At most 281474976710656.
    first : int, default 0
        The first output's place, in phases. At least 0.
    out : ndarray, optional
        Where to put the result. It may be strided or overlap an input.
    accumulate : bool, default False
        Add the finished result to `out`.
    backend : str, optional
        The backend ("numpy") or the kernel that must run.

    Returns
    -------
    ndarray
        `out`, or else a fresh C-contiguous array.

    Examples
    --------
    >>> opreg.nd.Polyphase([2.0, 4.0, 8.0], [[1.0, 0.0], [0.5, 0.5]])  # twice the rate
    array([2., 3., 4., 6.])
    """

@overload
def Polyphase(
    data: Any,
    phases: Any,
    *,
    count: _Int = None,
    down: _Int = 1,
    first: _Int = 0,
    out: Any | None = None,
    accumulate: bool = False,
    backend: str | None = None,
) -> Any: ...

# The operators of plugins.
def __getattr__(name: str) -> Callable[..., Any]: ...
