"""A bundle for the web, in Node, in TypeScript and in Chromium."""

import json
import shutil
import threading
import wave
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import edge_gru
from bundles import AUDIO, family_model, rate_model, small_model
from device import gtcrn_on_audio
from edge_gru_export.bundle import write_bundle
from edge_gru_kernels.errors import EdgeGruError
from front_door import Net
from toolchains import check, require_programs
from web import module_bytes

pytestmark = pytest.mark.slow
RATE = AUDIO["record"]["sample_rate"]
HOSTILE = "</script><b id=injected>*/ ${x}"
MODELS = {
    "classes": lambda: small_model(classes=["low", HOSTILE, "high"]),
    "whole": lambda: family_model("decoder"),
    "tokens": lambda: family_model("tokens"),
    "effect": lambda: small_model(inputs=1, outputs=1, **AUDIO),
    "denoiser": lambda: rate_model("denoiser"),
    "window": lambda: edge_gru.export(Net(), window=6, hop=4),
    "listener": lambda: small_model(inputs=1, classes=["a", "b", "c"], **AUDIO),
}
SOUND = np.sin(np.arange(40 * 128, dtype=np.float32) / 9) / 2
OFFLINE = """async ([samples, enabled]) => {
    const { audioNode, info } = await import("./net.mjs");
    const context = new OfflineAudioContext(1, samples.length, info.sampleRate);
    const buffer = context.createBuffer(1, samples.length, info.sampleRate);
    buffer.copyToChannel(Float32Array.from(samples), 0);
    const source = new AudioBufferSourceNode(context, { buffer }), node = await audioNode(context);
    node.parameters.get("enabled").value = enabled;
    source.connect(node).connect(context.destination);
    source.start();
    return [...(await context.startRendering()).getChannelData(0)];
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    require_programs("clang", "wasm-ld", "node")
    folder = tmp_path_factory.mktemp("site")
    for name, model in MODELS.items():
        write_bundle(model(), folder / name, "net", kind="web", max_steps=9 if name == "whole" else None)
    return folder


def in_node(folder, code, **values):
    """What the code returns, with typed arrays as lists. `refusal` gives the message of what throws."""
    script = f"""import {{ load }} from {json.dumps((folder / "net.mjs").as_uri())};
    const model = await load(), {{ {", ".join(values)} }} = {json.dumps(values)};
    const refusal = (call) => {{ try {{ call(); }} catch (error) {{ return error.message; }} }};
    const found = await (async () => {{ {code} }})();
    console.log(JSON.stringify(found, (_, value) => (ArrayBuffer.isView(value) ? [...value] : value)));"""
    return json.loads(check(["node", "--input-type=module"], input=script))


def flat(*arrays):
    return [array.ravel().tolist() for array in arrays]


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_node_gives_pythons_bits_however_a_stream_is_cut(site):
    x = noise(9000, 5)  # which outgrows the module's first memory
    code = """const other = await load(), first = model.step(Float32Array.from(x.slice(0, 5)));
    other.feed(x.slice(20));
    const parts = [first, model.feed([]), model.feed(Float64Array.from(x.slice(5)))];
    model.reset();
    return [parts.flatMap((part) => [...part]), model.feed(x)];"""
    assert in_node(site / "classes", code, x=flat(x)[0]) == flat(MODELS["classes"]().run(x)) * 2


def test_the_file_may_come_from_elsewhere(site):
    file = list((site / "whole/net.wasm.deflate").read_bytes())
    code = "return (await import(url)).load(Uint8Array.from(file)).then((other) => typeof other.run);"
    assert in_node(site / "classes", code, url=(site / "whole/net.mjs").as_uri(), file=file) == "function"


def test_gtcrn_from_audio_to_audio_is_under_200_kb(shared, tmp_path):
    require_programs("clang", "wasm-ld")
    assert module_bytes(gtcrn_on_audio(shared), tmp_path) < 200_000


def test_a_refused_call_names_its_cause_and_keeps_the_state(site):
    code = """const x = [1, 1, 1, 1, 1];
    model.step(x);
    const bad = [[1, NaN, 1, 1, 1], [1, 1], [...x, ...x], Int32Array.from(x), [x], "11111", undefined];
    return [bad.map((y) => refusal(() => model.step(y))), refusal(() => model.feed(x, x)), model.step(x)];"""
    refusals, too_many, y = in_node(site / "classes", code)
    for message, cause in zip(
        refusals, ["NaN", "2 numbers", "10 numbers", *["Float32Array"] * 4], strict=True
    ):
        assert cause in message
    assert "an argument each" in too_many
    assert [y] == flat(MODELS["classes"]().run(np.ones((2, 5)))[1])


def test_a_model_of_whole_sequences_with_several_ports(site):
    model = MODELS["whole"]()
    x, prompt = noise(1, 7, model.inputs[0].width), noise(1, 4, 2)
    code = "return [model.run(x, prompt), refusal(() => model.run([...x, ...x], prompt))];"
    outputs, refusal = in_node(site / "whole", code, x=flat(x)[0], prompt=flat(prompt)[0])
    assert outputs == flat(*model.run((x, prompt))) and "--max-steps" in refusal


def test_a_denoiser_takes_any_number_of_samples(site):
    model, pcm = MODELS["denoiser"](), (SOUND[:1003] * 32768).astype(np.int16)
    code = """const x = Int16Array.from(pcm), whole = model.run(x.subarray(0, 100));
    return [whole, [...model.feed(x.subarray(0, 7)), ...model.feed(x.subarray(7))]];"""
    x = pcm[:, None] / np.float32(32768)
    assert in_node(site / "denoiser", code, pcm=pcm.tolist()) == flat(
        model.run(x[:100]), model.stream().feed(x)
    )


def test_tokens(site):
    ids, side = np.array([[3, 0, 10]]), noise(1, 3)
    code = """return [model.feed(Int32Array.from(ids), side),
        ...[[1.5], [11], [2 ** 32]].map((bad) => refusal(() => model.feed(bad, side)))];"""
    y, *refusals = in_node(site / "tokens", code, ids=flat(ids)[0], side=flat(side)[0])
    assert [y] == flat(MODELS["tokens"]().run((ids, side))) and all(refusals)


def test_typescript_knows_each_models_calls(site, tmp_path):
    require_programs("tsc")
    (site / "use.mts").write_text("""
    import { load, info, audioNode } from "./effect/net.mjs";
    import * as whole from "./whole/net.mjs";
    const y: Float32Array = (await load()).step(new Float32Array(info.inputs[0].width));
    const [first, second] = (await whole.load()).run(y, [1, 2]);
    (await audioNode(new AudioContext())).connect;
    // @ts-expect-error
    (await whole.load()).step(first, second);
    // @ts-expect-error
    (await load()).step("1");
    """)
    check(["tsc", "--strict", "--noEmit", "--target", "es2022", "--module", "node16", site / "use.mts"])


def test_without_clang_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EdgeGruError, match="apt install clang lld"):
        write_bundle(small_model(), tmp_path / "site", kind="web")
    assert not (tmp_path / "site").exists()


@pytest.fixture(scope="module")
def visit(site):
    """Opens a model's page, from a server on this machine."""
    require_programs("chromium")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    flags = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--autoplay-policy=no-user-gesture-required",
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
    ]
    with server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()

        def open_page(name):
            page.goto(f"http://127.0.0.1:{server.server_port}/{name}/")
            page.wait_for_selector("body[data-ready]")
            return page

        expect.set_options(timeout=30_000)
        yield open_page
        server.shutdown()


@pytest.mark.parametrize("name", MODELS)
def test_chromium_gives_pythons_bits(visit, name):
    page = visit(name)
    assert "the same bits as Python" in page.inner_text("#status")
    assert page.inner_text("#result") and not page.inner_text("#problem")


def test_the_page_runs_what_is_typed_and_names_stay_text(visit):
    page, y = visit("classes"), MODELS["classes"]().run(np.arange(5)[None])[0]
    page.fill("textarea", "0, 1 2\n3 4")
    page.click("#run")
    assert f"{HOSTILE}: {y[1]:.4g}" in page.inner_text("#result") and not page.query_selector("#injected")
    page.fill("textarea", "0 1")
    page.click("#run")
    assert "2 numbers" in page.inner_text("#problem") and not page.inner_text("#result")


def test_the_worklet_gives_pythons_bits_and_can_be_switched_off(visit):
    page = visit("effect")
    on, off = (page.evaluate(OFFLINE, [SOUND.tolist(), enabled]) for enabled in (1, 0))
    assert [on, off] == flat(MODELS["effect"]().run(SOUND[:, None]), SOUND)


def test_the_worklet_plays_frames_without_a_gap_once_it_is_under_way(visit):
    heard = np.float32(visit("denoiser").evaluate(OFFLINE, [SOUND.tolist(), 1]))
    expected = MODELS["denoiser"]().stream().feed(SOUND[:, None])[:, 0]
    assert any(np.array_equal(heard[1000:], expected[1000 - lag : len(heard) - lag]) for lag in range(10))


@pytest.mark.parametrize("source", ["file", "microphone"])
def test_the_page_listens_live(visit, source, tmp_path):
    page = visit("listener")
    if source == "file":
        with wave.open(str(tmp_path / "sound.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes((SOUND * 32767).astype("<i2").tobytes())
        page.set_input_files("#file", tmp_path / "sound.wav")
    else:
        page.click("#microphone")
    # The model settles on silence, so answers that keep changing show that sound arrives.
    page.wait_for_function("(window.seen ??= new Set()).add(heard.textContent).size > 5", polling=20)
    assert "b: " in page.inner_text("#heard") and not page.inner_text("#problem")
