import pytest
import torch
from torch import nn

from hrleval.agents.unreal.agent import resampled
from hrleval.agents.unreal.train.losses import pixel_change
from tests.agents.unreal.small import network

IMAGES = torch.randint(256, (2, 84, 84, 3), generator=torch.Generator().manual_seed(0)).byte()


def test_the_default_layers_have_the_papers_sizes():
    made = network(hidden=256, actions=6, objective=9)
    shapes = {k: tuple(v.shape) for k, v in made.named_parameters() if k.endswith("weight")}
    assert shapes == {
        "encoder.0.weight": (16, 3, 8, 8),
        "encoder.2.weight": (32, 16, 4, 4),
        "embedding.weight": (256, 2592),
        "core.from_input.weight": (1024, 256 + 6 + 1 + 9),
        "core.from_state.weight": (1024, 256),
        "policy.weight": (6, 256),
        "value.weight": (1, 256),
        "control_map.weight": (2592, 256),
        "control.weight": (32, 1 + 6, 4, 4),
        "reward.weight": (3, 7776),
    }


def test_the_lstm_is_torchs_with_one_added_to_the_forget_gate():
    core, theirs = network().core, nn.LSTMCell(21, 16)
    weights = {
        "weight_ih": core.from_input.weight,
        "bias_ih": core.from_input.bias,
        "weight_hh": core.from_state.weight,
        "bias_hh": torch.tensor([0.0, 1, 0, 0]).repeat_interleave(16),
    }
    theirs.load_state_dict(weights)
    inputs, state = torch.linspace(-1, 1, 42).view(2, 21), torch.linspace(1, -1, 64).view(2, 32)
    expected = torch.cat(theirs(inputs, state.chunk(2, dim=1)), dim=1)
    torch.testing.assert_close(core(core.from_input(inputs), state), expected)


def test_a_normalised_embedding_cannot_swamp_the_rest_of_the_input():
    def growth(made):
        features, context = made.encode(IMAGES), torch.zeros(2, 5)
        return (
            made.project(100 * features, context).norm() / made.project(features, context).norm()
        ).item()

    assert growth(network()) == pytest.approx(1, rel=1e-3)
    assert growth(network(layer_norm=False)) == pytest.approx(100, rel=1e-3)


def test_q_is_value_plus_centred_advantage_and_a_silent_head_still_learns():
    made = network(actions=2)
    made.control.bias.data = torch.tensor([1.0, 4.0, -2.0])
    q = made.control_q(torch.zeros(1, 2592))
    assert q.shape == (1, 2, 20, 20)
    assert q[0, :, 7, 7].tolist() == [1 + 4 - 2, 1 + 0 - 2]
    q[0, 1, 7, 7].backward()
    assert made.control.bias.grad.tolist() == [1, -0.5, 0.5]


def test_without_the_lstm_the_context_counts_and_the_past_does_not():
    made = network(lstm=False, objective=2)
    features, blank = made.encode(IMAGES[:1]), torch.zeros(1, 16)
    plain = made.advance(features, torch.zeros(1, 7), blank)
    assert made.advance(features, torch.zeros(1, 7), blank + 1).equal(plain)
    assert not any(made.advance(features, one[None], blank).equal(plain) for one in torch.eye(7))


@pytest.mark.parametrize("encoder", ["plain", "erfnet"])
@pytest.mark.parametrize("source", ["encoder", "lstm"])
def test_every_decoder_gives_a_class_for_each_pixel_from_its_source(encoder, source):
    made = network(encoder=encoder, segmentation=source).eval().requires_grad_(False)
    features = made.encode(IMAGES[:1]).expand(2, -1)
    logits = made.class_logits(made.decoder_features(features, 9 * torch.eye(2, 32)))
    assert logits.shape == (2, 3, 84, 84)
    assert logits[0].allclose(logits[1], atol=1e-6) == (source == "encoder")


@pytest.mark.parametrize("encoder", ["plain", "erfnet"])
@pytest.mark.parametrize("side", [40, 44, 88])
def test_any_image_size_gives_a_class_for_each_pixel_and_twenty_cells_of_change(encoder, side):
    made = network(encoder=encoder, segmentation="encoder", image_size=side).eval()
    images = torch.zeros(1, side, side, 3, dtype=torch.uint8)
    assert made.class_logits(made.encode(images)).shape == (1, 3, side, side)
    assert pixel_change(images, images + 255).equal(torch.ones(1, 20, 20))


def test_images_are_resampled_as_torch_does_by_their_nearest_pixels():
    expected = nn.functional.interpolate(IMAGES.permute(0, 3, 1, 2), (88, 40), mode="nearest-exact")
    assert (resampled(IMAGES.numpy(), 88, 40) == expected.permute(0, 2, 3, 1).numpy()).all()


def test_erfnet_has_its_blocks_and_dilations():
    layers = network(encoder="erfnet").encoder.modules()
    rows = [each for each in layers if getattr(each, "kernel_size", None) == (1, 3)]
    expected = [(64, 1)] * 5 + [(128, gap) for gap in (2, 4, 8, 16, 2, 4, 8, 16)]
    assert [(each.out_channels, each.dilation[1]) for each in rows[1::2]] == expected
