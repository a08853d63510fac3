"""examples/generate.py, against transformers' own generation, prompts and text."""

import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import outside
from support.commands import EXAMPLES
from support.sharding import ranks
from support.sweeps import IS_FULL

import tilewright

torch, transformers = outside.module("torch"), outside.module("transformers")
tokenizers, networks = outside.module("tokenizers"), outside.module("support.networks")
sys.path.append(str(EXAMPLES))
generate, saved = outside.module("generate"), outside.module("generation.saved")
greedy, prompts = outside.module("generation.greedy"), outside.module("generation.prompts")
decoder, replies = outside.module("generation.decoder"), outside.module("generation.replies")
Original = outside.module("generation.original").Original

CONTEXT, WORDS = 64, "Où est 日本? 🙂"
TEMPLATE = """{{ bos_token }}{% for message in messages %}
    {% if 'stop' in message.content %}{{ raise_exception('no stopping') }}{% endif %}
    {%- generation %}{{ message.role }}: {{ message.content | trim | tojson }}{% endgeneration %}
{% endfor %}
{% if add_generation_prompt and tools is none %}>{% endif %}"""
SIZES = {"hidden_size": 32, "num_attention_heads": 4, "max_position_embeddings": CONTEXT}
SIZES |= {"vocab_size": 320, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 48}


def tiny(kind, layers=1, **more):
    torch.manual_seed(0)
    options = SIZES | more | {"num_hidden_layers": layers, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(kind, **options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tokenizer_of(style):
    """Both spell a rare character with several tokens. SentencePiece's drops a first space."""
    own = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
    special, joining, alphabet = ["<s>", "</s>"], tokenizers.decoders, []
    if style == "bytes":
        own.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        own.decoder, alphabet = joining.ByteLevel(), own.pre_tokenizer.alphabet()
    else:
        own.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
        steps = [joining.Replace("▁", " "), joining.ByteFallback(), joining.Fuse()]
        own.decoder = joining.Sequence([*steps, joining.Strip(" ", 1)])
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet)
    own.train_from_iterator(["the sky is as blue as the sea"], trainer)
    if style != "bytes":
        vocabulary = [*sorted(own.get_vocab(), key=own.token_to_id)]
        vocabulary += [f"<0x{byte:02X}>" for byte in range(256)]
        numbers = {piece: number for number, piece in enumerate(vocabulary)}
        own.model = tokenizers.models.BPE(numbers, [], byte_fallback=True)
    own.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, bos_token="<s>", eos_token="</s>"
    )


def write_model(folder, style="bytes", template=TEMPLATE):
    (tokenizer := tokenizer_of(style)).chat_template = template
    (model := tiny("llama", **GROUPED)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def chat(tokenizer, words):
    messages = [{"role": "user", "content": words}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def reply(model, prompt, count):
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return tokens[0, len(prompt) :].tolist()


def run(*words, python=()):
    command = [sys.executable, *python, EXAMPLES / "generate.py", *map(str, words)]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def test_the_example_exports_once_and_then_starts_without_pytorch(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("TILEWRIGHT_VERIFY_EACH")
    model, tokenizer = write_model(tmp_path / "model")
    flags = [f"--model={tmp_path / 'model'}", f"--saved={tmp_path / 'saved'}", "--tokens=12"]
    prompt = chat(tokenizer, WORDS)
    expected = tokenizer.decode(tokens := reply(model, prompt, 12), skip_special_tokens=True)
    assert len(set(tokens)) > 6
    for more in ([], ["--eager"]):
        monkeypatch.setattr(sys, "argv", ["generate.py", WORDS, *flags, *more])
        assert generate.main() == 0
        assert capsys.readouterr().out == f"{expected}\n"

    later = run(WORDS, *flags, python=["-X", "importtime"])
    assert later.stdout == f"{expected}\n"
    assert f"{len(prompt)} tokens of prompt" in later.stderr and "then 11 more" in later.stderr
    imported = {line.rpartition("|")[2].strip() for line in later.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "transformers"}

    monkeypatch.setattr(sys, "argv", ["generate.py", "?" * CONTEXT, *flags])
    with pytest.raises(SystemExit, match=rf"has \d+ tokens, but the cache holds {CONTEXT}"):
        generate.main()

    (file,) = (tmp_path / "saved").glob("*/model.mlir")
    step = tilewright.compile(file)["main"]
    monkeypatch.setattr(greedy, "CHUNK", 7)
    stream = greedy.tokens_after(step, prompt, CONTEXT)
    found = [next(stream)]
    for count, position in ((CONTEXT + 1, 0), (CONTEXT - 1, 2), (1, -1), (1, 2**63 - 1)):
        with pytest.raises(tilewright.Error, match="do not fit in the cache"):
            step(np.full(count, 5), position)
    found += stream
    assert found[:12] == tokens and len(prompt) + len(found) == CONTEXT + 1


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(
            "cuda-emulator", marks=pytest.mark.skipif(not IS_FULL, reason="only in a full sweep")
        ),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
def test_the_example_on_a_gpu(target, tmp_path, monkeypatch, capsys):
    model, tokenizer = write_model(tmp_path / "model")
    flags = [f"--model={tmp_path / 'model'}", f"--saved={tmp_path / 'saved'}", "--tokens=6"]
    monkeypatch.setattr(sys, "argv", ["generate.py", WORDS, *flags, f"--target={target}"])
    assert generate.main() == 0
    tokens = reply(model, chat(tokenizer, WORDS), 6)
    assert capsys.readouterr().out == f"{tokenizer.decode(tokens, skip_special_tokens=True)}\n"


@pytest.mark.skipif(not IS_FULL, reason="only in a full sweep")
def test_a_model_in_bf16_gets_a_folder_of_its_own(tmp_path, monkeypatch, capsys):
    write_model(tmp_path / "model")
    flags = [f"--model={tmp_path / 'model'}", f"--saved={tmp_path / 'saved'}", "--tokens=1"]
    replies = set()
    for more in ("--eager", "--target=cuda-emulator", "--weights=int8"):
        monkeypatch.setattr(sys, "argv", ["generate.py", WORDS, *flags, "--dtype=bf16", more])
        assert generate.main() == 0
        replies.add(capsys.readouterr().out)
    assert len(replies) == 1
    wanted = tmp_path / "saved", str(tmp_path / "model"), "int8", 4096
    assert "bf16>" in (saved.place(*wanted, "bf16") / saved.PROGRAM).read_text()
    assert not saved.place(*wanted).exists()


def test_an_export_that_is_cut_short_or_out_of_date_is_not_used(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    write_model(tmp_path / "model")
    wanted = tmp_path / "saved", str(tmp_path / "model"), "f32", CONTEXT
    monkeypatch.setattr(Original, "exported", interrupt)
    with pytest.raises(KeyboardInterrupt):
        saved.obtain(*wanted)
    assert not any(each.is_dir() for each in wanted[0].iterdir())
    before = saved.place(*wanted)
    shutil.copy2(tmp_path / "model/model.safetensors", tmp_path / "twin")
    (tmp_path / "twin").replace(tmp_path / "model/model.safetensors")  # of the same size and date
    assert saved.place(*wanted) != before


@pytest.mark.parametrize(
    ("style", "template"), [("bytes", TEMPLATE), ("pieces", None)], ids=["chat", "plain"]
)
def test_prompts_and_replies_are_those_of_transformers(style, template, tmp_path):
    _, tokenizer = write_model(tmp_path, style, template)
    original, seeded = Original(str(tmp_path), CONTEXT), random.Random(0)
    settings, parts = original.settings(), [*'é日🙂 \n"<', "the", " sky", "</s>", "{{ x }}"]
    for _ in range(100):
        words = "".join(seeded.choices(parts, k=seeded.randint(1, 5)))
        expected = chat(tokenizer, words) if template else tokenizer(words).input_ids
        assert prompts.encoded(words, original.tokenizer, settings) == expected
        pieces = list(replies.streamed(expected, settings))
        assert "".join(pieces) == tokenizer.decode(expected, skip_special_tokens=True)
        assert "\N{REPLACEMENT CHARACTER}" not in "".join(pieces)
    if template:
        with pytest.raises(ValueError, match="refuses the prompt: no stopping"):
            prompts.encoded("stop", original.tokenizer, settings)


@networks.large
@pytest.mark.parametrize(
    ("kind", "more"),
    [
        *((kind, {}) for kind in ("gpt2", "gpt_neox", "opt", "falcon", "bloom")),
        *((kind, GROUPED) for kind in ("qwen2", "phi", "phi3")),
        *((kind, GROUPED | {"sliding_window": 6}) for kind in ("mistral", "gemma2", "gemma3_text")),
    ],
)
def test_other_architectures(kind, more):
    model, tokens = tiny(kind, 2, **more), np.random.default_rng(0).integers(2, 320, 20)
    step = tilewright.compile(decoder.exported(model, 32))["main"]
    expected = model(torch.tensor(tokens)[None]).logits[0].detach().numpy()
    for start, stop in ((0, 1), (1, 9), (9, 10), (10, 20)):
        error = step(tokens[start:stop], start) - expected[stop - 1]
        assert np.linalg.norm(error) <= 1e-4 * np.linalg.norm(expected[stop - 1])


ON_RANKS = """
import sys, numpy as np, tilewright
from mpi4py import MPI
slow = tilewright.Cluster(flops=1e8, memory_bandwidth=1e7, latency=2e-4)
step = tilewright.compile(sys.argv[1], comm=MPI.COMM_WORLD, cluster=slow)["main"]
tokens = np.arange(2, 12)
np.save(f"{sys.argv[1]}{MPI.COMM_WORLD.rank}", [step(tokens[:9], 0), step(tokens[9:], 9)])
"""


def test_a_model_with_three_key_heads_keeps_its_cache_split_on_two_ranks(tmp_path):
    model = tiny(
        "llama", **GROUPED | {"num_key_value_heads": 3, "num_attention_heads": 6, "hidden_size": 48}
    )
    tilewright.compile(decoder.exported(model, 32)).save(file := tmp_path / "model.mlir")
    slow = tilewright.Cluster(flops=1e8, memory_bandwidth=1e7, latency=2e-4)
    predicted = ranks.report(file, 2, slow)["predicted"]
    assert 3 * predicted["state_bytes"] == 2 * predicted["all_state_bytes"]
    done = ranks.mpiexec(2, "-c", ON_RANKS, file)
    assert done.returncode == 0, done.stderr
    expected = model(torch.arange(2, 12)[None]).logits[0, 8:].detach().numpy()
    for rank in range(2):
        np.testing.assert_allclose(np.load(f"{file}{rank}.npy"), expected, atol=1e-4)


@networks.large
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_real_model_writes_what_eager_pytorch_writes(name, tmp_path, monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_VERIFY_EACH")
    flags = ["--model", name, "--saved", tmp_path, "--tokens", 32]
    ours, theirs = run(*flags), run(*flags, "--eager")
    assert ours.stdout == theirs.stdout
    assert (
        ranks.mpiexec(2, EXAMPLES / "generate.py", *flags, "--mpi", timeout=300).stdout
        == ours.stdout
    )
    assert len(ours.stdout.split()) > 5
    assert "tokens per second" in ours.stderr
