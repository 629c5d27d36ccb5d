"""A bundle's window, top classes and generated text, against Python and PyTorch."""

import numpy as np
import pytest
import torch

import edge_gru
from bundles import run_program
from edge_gru_export.bundle import target_memory, write_bundle
from front_door import Net, fp32
from toolchains import require

pytestmark = pytest.mark.slow
X = (np.arange(80).reshape(20, 4) * 7 % 13 / 4 - 1.5).astype(np.float32)
PRELUDE = """
#include "net.h"
static net_context context;
static float x[80], y[NET_OUTPUT_WIDTH];
static void begin(void)
{
    for (int i = 0; i < 80; i++)
        x[i] = (float)(i * 7 % 13) / 4 - 1.5f;
    net_init(&context);
}
"""


def lines_of(model, target, folder, main, **keywords):
    toolchain, made = require(target), write_bundle(model, folder / "gru", "net", **keywords)
    return run_program(toolchain, made.folder, main, toolchain.runtime())


@pytest.mark.parametrize("target", ["gcc", "cortex-m4"])
def test_the_window_slides_as_in_python_and_takes_the_ram_that_is_reported(target, tmp_path):
    model = edge_gru.export(Net(), window=6, hop=4)
    main = """static void show(void)
    {
        uint32_t bits;
        memcpy(&bits, y, sizeof bits);
        printf("%lx %d %d\\n", (unsigned long)bits, net_ready(&context), net_fresh(&context));
    }
    int main(void)
    {
        begin();
        for (int t = 0; t < 20; t++) {
            net_run(&context, x + 4, 3, y);
            net_step(&context, x + 4 * t, y);
            show();
        }
        net_run(&context, x, 20, y);
        show();
        return printf("%d\\n", (int)sizeof context) < 0;
    }"""
    *lines, ram = lines_of(model, target, tmp_path, PRELUDE + main, all_ops=True)
    stream = model.stream()

    def line(y):
        return f"{y.view(np.uint32)[0]:x} {stream.ready:d} {stream.fresh:d}"

    assert lines == [*(line(stream.step(frame)) for frame in X), line(model.run(X))]
    assert target == "gcc" or int(ram) == target_memory(model, target).ram


def test_a_window_takes_and_gives_16_bit_numbers(tmp_path):
    model = edge_gru.export(Net(), window=6)
    main = """int main(void)
    {
        int16_t pcm[80], answer[3];
        begin();
        net_feed(&context, x, 1, y);
        for (int i = 0; i < 80; i++)
            pcm[i] = (int16_t)(x[i] * 4096);
        context.buffers[0] = (egru_buffer){pcm, sizeof pcm, 0, 4, 20, EGRU_SHORT, -12};
        context.buffers[1] = (egru_buffer){answer, sizeof answer, 0, 3, 0, EGRU_SHORT, -12};
        egru_status status = egru_slide(&context.call, context.state, sizeof context.state);
        printf("%d %d %d\\n", answer[0], answer[1], answer[2]);
        return (int)status;
    }"""
    (line,) = lines_of(model, "cortex-m4", tmp_path, PRELUDE + main)
    assert list(map(int, line.split())) == np.rint(model.run(X) * 4096).tolist()


@pytest.mark.parametrize("hop", [1, 5])
def test_a_windows_known_answers_pass(hop, tmp_path):
    model = edge_gru.export(Net(last=False), after="mean+max", window=7, hop=hop)
    assert lines_of(model, "gcc", tmp_path, '#include "tests/net_test.c"')[0].startswith("PASS")


@pytest.mark.parametrize(
    ("outputs", "ending"),
    [(3, None), (3, "softmax"), (3, "log_softmax"), (3, "sigmoid"), (1, None), (1, "sigmoid")],
)
def test_the_top_classes_come_by_name_with_their_probabilities(outputs, ending, tmp_path):
    net, names = Net(outputs=outputs), ["up", "down", "left"][: max(outputs, 2)]
    net.fc.weight.data *= 4
    model = edge_gru.export(net, after=ending, classes=names)
    main = """int main(void)
    {
        egru_class top[2], same[2];
        int32_t fixed[NET_OUTPUT_WIDTH];
        begin();
        net_feed(&context, x, 20, y);
        for (int i = 0; i < NET_OUTPUT_WIDTH; i++)
            fixed[i] = (int32_t)(y[i] * 65536);
        if (net_top(&context, y, top, 2) || net_top_fixed(&context, fixed, -16, same, 2))
            return 1;
        for (int i = 0; i < 2; i++)
            printf("%s %g %s %g\\n", top[i].name, (double)top[i].probability, same[i].name,
                   same[i].thousandths / 1e3);
        return net_top(&context, y, top, 4) != EGRU_BAD_ARGUMENT;
    }"""
    logits = torch.tensor(fp32(net, X[None])[0])
    logits = logits if outputs > 1 else torch.cat([torch.zeros(1), logits])
    truth = logits.sigmoid() if (outputs, ending) == (3, "sigmoid") else logits.softmax(0)
    for line, share, at in zip(lines_of(model, "gcc", tmp_path, PRELUDE + main), *truth.topk(2), strict=True):
        words = line.split()
        assert words[::2] == [names[at]] * 2
        assert list(map(float, words[1::2])) == pytest.approx([float(share)] * 2, abs=0.004)


@pytest.mark.parametrize(("outputs", "ending"), [(3, "softmax, multiply(100)"), (1, "log_sigmoid")])
def test_probabilities_that_would_pass_for_logits_are_refused(outputs, ending, tmp_path):
    model = edge_gru.export(Net(outputs=outputs), after=ending, classes=["a", "b", "c"][: max(outputs, 2)])
    main = """int main(void)
    {
        egru_class top[1];
        begin();
        net_feed(&context, x, 20, y);
        puts(net_top(&context, y, top, 1) == EGRU_BAD_ARGUMENT ? "refused" : "answered");
        return 0;
    }"""
    assert lines_of(model, "gcc", tmp_path, PRELUDE + main) == ["refused"]


@pytest.mark.parametrize(
    ("target", "tokens", "window"), [("gcc", 0, None), ("gcc", 6, 4), ("cortex-m0", 6, None)]
)
def test_generated_text_is_pythons(target, tokens, window, tmp_path):
    net, words = Net(6, 6, bool(window), tokens), ["the", "cat", "sat", "on", "mat", "<eos>"]
    model = edge_gru.export(net, vocab=words, window=window, after="softmax")
    main = """#include "net.h"
    static net_context context;
    static net_generator generator = {.sampler = {.temperature = 800, .top_k = 5, .seed = 3}};
    static int show(const int32_t *prompt, uint32_t prompt_count, int32_t stop)
    {
        int32_t ids[30];
        uint32_t count;
        const char *token;
        egru_status status = net_generate(&context, &generator, prompt, prompt_count, stop, ids, 30, &count);
        for (uint32_t at = 0; at < count && !egru_token_name(&context.model, ids[at], &token); at++)
            printf("%s%s", at ? NET_SEPARATOR : "", token);
        puts("");
        return (int)status;
    }
    int main(void)
    {
        const int32_t prompt[] = {0, 1};
        int failed = net_init(&context) || show(prompt, 2, NET_NO_STOP) || show(NULL, 0, NET_NO_STOP);
        generator.sampler.seed = 3;
        return failed || show(prompt, 2, 2);
    }"""
    first, second, stopped = lines_of(model, target, tmp_path, main)
    settings = {"temperature": 0.8, "top_k": 5, "seed": 3}
    assert f"{first} {second}" == model.generate("the cat", 60, **settings)
    assert stopped == model.generate("the cat", 30, stop="sat", **settings) != first
