"""Training on the GPU follows training on the CPU."""

import io
import unittest
from functools import partial

import models
import torch
from torch import nn
from torch.testing import assert_close

STEPS = 20


class Training(unittest.TestCase):
    def assert_same_losses(self, got, want, tolerance=1e-4):
        assert_close(got, want, rtol=tolerance, atol=tolerance)
        self.assertLess(sum(got[-4:]), 0.9 * sum(got[:4]), "nothing was learnt")

    def compare(self, name, optimizer=models.momentum, **loader_options):
        reference, loader = models.build(name, "cpu", STEPS)
        want = models.train(reference, loader, optimizer(reference.parameters()))
        model, loader = models.build(name, "cuda", STEPS, **loader_options)
        self.assert_same_losses(models.train(model, loader, optimizer(model.parameters())), want)
        assert_close(model.state_dict(), reference.state_dict(), rtol=1e-3, atol=1e-3, check_device=False)

    def test_available(self):
        self.assertTrue(torch.cuda.is_available())
        self.assertEqual(torch.cuda.device_count(), 2)
        self.assertEqual(torch.cuda.get_device_capability(), (12, 0))

    def test_mlp(self):
        self.compare("mlp")

    def test_cnn(self):
        self.compare("cnn")

    def test_transformer(self):
        self.compare("transformer")

    def test_forked_workers_and_pinned_memory(self):
        torch.ones(1, device="cuda").item()  # so that the workers are forked from a process that has a session
        options = {"num_workers": 2, "pin_memory": True, "multiprocessing_context": "fork"}
        self.assertTrue(all(x.is_pinned() for x, _ in models.build("mlp", "cuda", 2, **options)[1]))
        self.compare("mlp", **options)

    def test_adam(self):
        for variant in ({"foreach": False}, {"foreach": True}, {"fused": True}):
            with self.subTest(**variant):
                self.compare("mlp", partial(torch.optim.AdamW, lr=0.01, **variant))

    def test_save_and_load(self):
        want = models.train(*models.build("mlp", "cpu", STEPS))
        model, loader = models.build("mlp", "cuda", STEPS)
        optimizer, half = models.momentum(model.parameters()), STEPS // 2 * models.BATCH

        def part(*bounds):
            return torch.utils.data.DataLoader(loader.dataset, models.BATCH, sampler=range(*bounds))

        losses = models.train(model, part(half), optimizer)
        file = io.BytesIO()
        torch.save((model.state_dict(), optimizer.state_dict()), file)
        for location, device in ((None, "cuda:0"), ("cuda:1", "cuda:1"), ("cpu", "cpu")):
            with self.subTest(device):
                weights, state = torch.load(io.BytesIO(file.getvalue()), map_location=location)
                self.assertEqual({str(w.device) for w in weights.values()}, {device})
                resumed = models.build("mlp", device, 1)[0]
                optimizer = models.momentum(resumed.parameters())
                resumed.load_state_dict(weights)
                optimizer.load_state_dict(state)
                self.assert_same_losses(losses + models.train(resumed, part(half, 2 * half), optimizer), want)

    def test_autocast(self):
        for name in models.MODELS:
            want = models.train(*models.build(name, "cpu", STEPS))
            for dtype, tolerance in ((torch.float16, 0.01), (torch.bfloat16, 0.05)):
                with self.subTest(name, dtype=dtype):
                    model, loader = models.build(name, "cuda", STEPS)
                    optimizer, scaler = models.momentum(model.parameters()), torch.GradScaler(init_scale=256)
                    losses = []
                    for x, y in loader:
                        with torch.autocast("cuda", dtype):
                            logits = model(x.cuda())
                            loss = nn.functional.cross_entropy(logits, y.cuda())
                        self.assertEqual(logits.dtype, dtype)
                        optimizer.zero_grad()
                        scaler.scale(loss).backward()
                        scaler.step(optimizer)
                        scaler.update()
                        losses.append(loss.item())
                    self.assert_same_losses(losses, want, tolerance)

    def test_a_whole_step_in_a_graph(self):
        want = models.train(*models.build("mlp", "cpu", STEPS))
        model, loader = models.build("mlp", "cuda", STEPS)
        optimizer, (first, *rest) = models.momentum(model.parameters()), loader
        x, y = (t.cuda() for t in first)

        def step():
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss.detach()

        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(side):
            losses = [step().item()]
        optimizer.zero_grad()
        with torch.cuda.graph(graph):
            loss = step()
        for batch in rest:
            x.copy_(batch[0])
            y.copy_(batch[1])
            graph.replay()
            losses.append(loss.item())
        self.assert_same_losses(losses, want)

    def test_layers_on_two_devices(self):
        want = models.train(*models.build("mlp", "cpu", STEPS))
        model, loader = models.build("mlp", "cuda:0", STEPS)
        model[2].to("cuda:1")
        model[2].register_forward_pre_hook(lambda _, inputs: inputs[0].to("cuda:1"))
        model[2].register_forward_hook(lambda _, __, output: output.to("cuda:0"))
        self.assert_same_losses(models.train(model, loader), want)


if __name__ == "__main__":
    unittest.main()
