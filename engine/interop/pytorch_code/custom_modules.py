"""The source code of the modules that `torch.nn` lacks, by class name."""

CUSTOM_MODULES = {
    "FlippedConv2d": '''\
class FlippedConv2d(nn.Conv2d):
    """True convolution: nn.Conv2d with the kernel rotated by 180 degrees."""

    def forward(self, x):
        return self._conv_forward(x, self.weight.flip(2, 3), self.bias)
''',
    "LocallyConnected2d": '''\
class LocallyConnected2d(nn.Module):
    """A convolution without parameter sharing: each output has its own kernel and bias."""

    def __init__(self, in_channels, out_channels, output_size, kernel_size, stride=1, bias=True):
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        weight = torch.randn(out_channels, *output_size, in_channels, *kernel_size)
        self.weight = nn.Parameter(weight / weight[0, 0, 0].numel() ** 0.5)
        self.bias = nn.Parameter(torch.zeros(out_channels, *output_size)) if bias else None

    def forward(self, x):
        windows = F.unfold(x, self.kernel_size, stride=self.stride)
        windows = windows.unflatten(2, self.weight.shape[1:3])
        x = torch.einsum("nkij,fijk->nfij", windows, self.weight.flatten(3))
        return x if self.bias is None else x + self.bias
''',
    "LayerNorm2d": '''\
class LayerNorm2d(nn.LayerNorm):
    """nn.LayerNorm over the channels at each position, as in ConvNeXt."""

    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
''',
    "GeometricPool2d": '''\
class GeometricPool2d(nn.AvgPool2d):
    """The geometric mean of each window. An input of 0 gets a gradient of 0."""

    def forward(self, x):
        logarithms = torch.where(x > 0, x, 1).log().masked_fill(x == 0, -torch.inf)
        return super().forward(logarithms).exp()
''',
    "ChannelScale": '''\
class ChannelScale(nn.Module):
    """x * weight + bias, for each channel. An array that is not trainable is a buffer."""

    def __init__(self, num_features, trainable=("weight", "bias")):
        super().__init__()
        for name, value in (("weight", 1.0), ("bias", 0.0)):
            values = torch.full([num_features], value)
            if name in trainable:
                self.register_parameter(name, nn.Parameter(values))
            else:
                self.register_buffer(name, values)

    def forward(self, x):
        return (x.movedim(1, -1) * self.weight + self.bias).movedim(-1, 1)
''',
}
