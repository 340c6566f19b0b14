"""What `--resume` compares: the weights and batches that `setup` loads, by their values."""

import pytest
import torch
from runners import Runner

pytestmark = pytest.mark.usefixtures("own_process_state")

LOADED = "loaded = torch.load(__file__.replace('job.py', 'value.pt'))\n"
BATCHES = "batches = [(inputs.clone(), target) for _ in range(4)]\n"


def digests(folder, change, value):
    torch.save(value, folder / "value.pt")
    opened = Runner(folder, LOADED + change, check_data=True, digest_batches=3).opened
    return {part: opened[f"{part}_digest"] for part in ("weights", "data")}


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("weights", "model.last.bias.data[2] = loaded"),
        ("weights", "model.first.requires_grad_(False).weight[15, 3] = loaded"),
        ("weights", "model.register_buffer('table', torch.full((2,), loaded).bfloat16())"),
        ("data", "inputs[511, 3] = loaded"),
        ("data", BATCHES + "batches[3][0][0, 0] = loaded; more = batches, batches[:1]"),
        ("data", BATCHES + "batches[3][0][0, 0] = loaded; more = batches[:1], batches"),
        (
            "data",
            BATCHES + "batches[2][0][0, 0] = loaded\n"
            "more = torch.utils.data.DataLoader(batches, batch_size=None), batches[:1]",
        ),
    ],
    ids=["trained", "frozen", "buffer", "batch", "list", "validation", "loader"],
)
def test_one_changed_value_changes_its_digest_alone(tmp_path, part, change):
    first, other, again = (digests(tmp_path, change, value) for value in (1.0, 2.0, 1.0))
    assert first == again
    assert {name for name in first if first[name] != other[name]} == {part}


def test_a_loader_that_never_repeats_itself_is_no_change(tmp_path):
    change = """
import os
class Loader:
    def __iter__(self):
        while True:
            yield inputs + int.from_bytes(os.urandom(2), "big") / 2**16, target
more = Loader(), [(inputs, target)]
"""
    assert digests(tmp_path, change, 0) == digests(tmp_path, change, 0)


@pytest.mark.parametrize(
    "change",
    [
        "optimizer = [torch.optim.Adam, torch.optim.AdamW][loaded](model.parameters(), 0.01)",
        "optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9 * loaded)",
        "model.blocks[1].drop = [nn.ReLU, nn.GELU][loaded]()",
        "model.blocks[1].drop.p = 0.5 * loaded",
        "loss = lambda y, t: nn.functional.cross_entropy(y, t, label_smoothing=0.1 * loaded)",
    ],
    ids=["optimizer", "momentum", "activation", "dropout", "loss"],
)
def test_a_setting_that_the_script_reads_changes_the_fingerprint(tmp_path, change):
    found = []
    for value in 0, 1, 0:
        torch.save(value, tmp_path / "value.pt")
        found.append(Runner(tmp_path, LOADED + change).opened["fingerprint"])
    assert found[0] == found[2] != found[1]
