"""The published models that `zoo.py` imports: torchvision's, and one of each timm family."""

from functools import partial

import timm
import torchvision
from torch import nn

# Every convolutional classifier. The others have attention.
TORCHVISION_CLASSIFIERS = [
    name
    for name in torchvision.models.list_models(torchvision.models)
    if not name.startswith(("vit", "swin", "maxvit"))
]
TORCHVISION_SEGMENTERS = [
    "lraspp_mobilenet_v3_large",
    "deeplabv3_mobilenet_v3_large",
    "fcn_resnet50",
]
TIMM_MODELS = """
convnext_atto convnextv2_atto convnext_zepto_rms efficientnet_b0 efficientnet_b0_gn
tf_efficientnet_lite0 tf_efficientnetv2_b0 regnety_002 regnetz_005 resnet18 seresnet18
resnetblur18 resnetv2_18 resnetv2_50x1_bit resnetv2_50d_evos nf_regnet_b0 eca_nfnet_l0 resnest14d
res2net50_48w_2s skresnet18 ecaresnet26t legacy_seresnet18 densenetblur121d dpn48b dla46_c
hrnet_w18_small ghostnet_050 ghostnetv2_100 repghostnet_050 mobilenetv3_small_100
mobilenetv4_conv_small mixnet_s lcnet_035 hardcorenas_a repvgg_a0 gernet_s rexnet_100 tresnet_m
cspresnet50 cs3darknet_focus_s ese_vovnet19b_dw legacy_xception xception41 inception_v4
inception_resnet_v2 nasnetalarge pnasnet5large convmixer_1024_20_ks9_p14 poolformer_s12
convformer_s18 inception_next_atto fasternet_t0 starnet_s050 rdnet_tiny hgnet_tiny hgnetv2_b0
mobileone_s0 selecsls42b repvit_m0_9 fastvit_t8 mambaout_femto focalnet_tiny_srf gcresnext26ts
tf_efficientnet_cc_b0_4e
""".split()

QUICK_MODELS = """
timm-odd-size resnet18 squeezenet1_1 mobilenet_v3_small shufflenet_v2_x0_5
timm-convnextv2_atto timm-nf_regnet_b0 timm-skresnet18 timm-ghostnetv2_100
""".split()


class Segmenter(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.model = torchvision.models.get_model(name, weights_backbone=None, num_classes=5)

    def forward(self, x):
        return self.model(x)["out"]


def _make_vision_factory(name, **options):
    return partial(getattr(torchvision.models, name), num_classes=10, **options)


def _make_timm_factory(name):
    return partial(timm.create_model, name, num_classes=10)


def get_published_models(image_shape):
    """Return {name: (model factory, input shape)}. Most models take `image_shape`."""
    models = {"timm-odd-size": (_make_timm_factory("tf_efficientnet_lite0"), (3, 65, 47))}
    for name in TORCHVISION_CLASSIFIERS:
        # The older exporter fails on adaptive pooling that does not divide its input's size.
        shape = (3, 224, 224) if name.startswith(("alexnet", "vgg")) else image_shape
        models[name] = _make_vision_factory(name), shape
    for name in TORCHVISION_SEGMENTERS:
        models[name] = partial(Segmenter, name), (3, 65, 65)
    for name in TIMM_MODELS:
        shape = (3, 107, 107) if name in ("inception_v4", "inception_resnet_v2") else image_shape
        models[f"timm-{name}"] = _make_timm_factory(name), shape
    options = {"transform_input": True, "aux_logits": False, "init_weights": False}
    for name, shape in (("googlenet", image_shape), ("inception_v3", (3, 107, 107))):
        models[name] = _make_vision_factory(name, **options), shape
    return models
