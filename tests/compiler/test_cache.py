import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright
from tilewright.compiler import cache, pipeline
from tilewright.llvm.interface import Compiled, Interface

TEXT = """func.func @f(%x: tensor<3xf32>, %i: index) -> (tensor<3xf32>, f32) {
  %c = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %r = arith.addf %x, %c : tensor<3xf32>
  %e = tensor.extract %r[%i] : tensor<3xf32>
  check.expect_eq(%r, %c) : tensor<3xf32>
  return %r, %e : tensor<3xf32>, f32
}"""
ZEROS = np.zeros(3, np.float32)


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """The functions that go through the pipeline, with an empty cache in `tmp_path`."""
    tilewright.compile(TEXT)["f"]  # loads the runtime, whose own entry is not under test
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    seen, real = [], pipeline.compile_function

    def watched(module, *others):
        seen.append(module.body.first.attributes["sym_name"])
        return real(module, *others)

    monkeypatch.setattr(pipeline, "compile_function", watched)
    return seen


def works(**options):
    return tilewright.compile(TEXT, **options)["f"](ZEROS, 2)[0].tolist() == [1, 2, 3]


def test_a_hit_keeps_constants_checks_and_messages(compilations):
    assert works() and works(threads=3)
    function = tilewright.compile(TEXT)["f"]
    with pytest.raises(tilewright.Error, match=":4:8: error: index 3 is out of bounds"):
        function(ZEROS, 3)
    with pytest.raises(tilewright.Error, match=r":5:3: error: .* got 2.0, expected 1.0"):
        function(ZEROS + 1, 0)
    assert compilations == ["f"]


def test_the_key_covers_source_chip_and_compiler(compilations, monkeypatch):
    assert works()
    assert tilewright.compile(TEXT.replace("3.0", "4.0"))["f"](ZEROS, 2)[1] == 4
    monkeypatch.setattr(cache, "_compiler_version", lambda: "another")
    assert works() and len(compilations) == 3
    if "x86" in tilewright.backends.cpu.chips.runnable_chip(None).triple:
        assert works(chip="x86-64") and len(compilations) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[:900] + bytes(64) + data[964:],
    ],
)
def test_a_damaged_entry_is_rebuilt(compilations, tmp_path, damage):
    assert works()
    for entry in tmp_path.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert works() and works()
    assert len(compilations) == 2


def test_a_folder_that_cannot_be_written_is_only_slower(compilations, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert works() and works()
    assert len(compilations) == 2


def test_processes_may_fill_the_cache_at_once(compilations, tmp_path):
    script = f"import tilewright; tilewright.compile({TEXT!r})['f']"
    children = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [child.wait() for child in children] == [0, 0, 0]
    assert works() and not compilations
    assert len(list(tmp_path.iterdir())) == 3  # the function, its kernel and the runtime: no drafts


def test_an_entry_is_built_once_and_a_stuck_builder_is_passed(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    built, entry = [], Compiled([b"code"], Interface())

    def build():
        built.append(time.sleep(0.1))
        return entry

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cache.obtain, [cache.key("a")] * 4, [build] * 4)) == [entry] * 4
    assert len(built) == 1
    monkeypatch.setattr(cache, "_PATIENCE_SECONDS", 0.1)
    assert cache.obtain(key := cache.key("b"), lambda: cache.obtain(key, build)) == entry
    assert {path.name for path in tmp_path.iterdir()} == {cache.key("a"), key}


def test_a_failed_build_leaves_no_lock_and_a_missing_lock_stops_nothing(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    with pytest.raises(ZeroDivisionError):
        cache.obtain(key := cache.key(), lambda: 1 / 0)
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr("fcntl.flock", refuse)
    assert cache.obtain(key, lambda: Compiled([b"code"], Interface())).objects == [b"code"]
    assert [path.name for path in tmp_path.iterdir()] == [key]


def test_a_fork_while_another_thread_holds_the_lock(tmp_path):
    script = """
import os, signal, threading, time
from tilewright.llvm.interface import Compiled, Interface
from tilewright.compiler import cache
from tilewright.runtime import forks
signal.alarm(60)
is_due = threading.Event()
def build():
    is_due.set()
    time.sleep(0.2)
    return Compiled([b"code"], Interface())
def obtain(name):
    return forks.postponed_for(lambda: cache.obtain(cache.key(name), build))
(thread := threading.Thread(target=obtain, args=["a"])).start()
is_due.wait(10)
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(obtain("a") != obtain("b"))
thread.join()
print(os.waitpid(child, 0)[1])"""
    environment = {**os.environ, "TILEWRIGHT_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"0\n"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_hit_loads_neither_the_passes_nor_the_libraries_of_a_miss():
    slow = "{'ml_dtypes', 'tilewright.compiler.pipeline'}"
    script = f"import sys, tilewright; tilewright.compile({TEXT!r})['f']"
    subprocess.check_call([sys.executable, "-c", script])
    script += f"; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_full_disk_is_only_slower_and_leaves_no_draft(compilations, tmp_path):
    script = f"""import resource, tilewright
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(tilewright.compile({TEXT!r})['f'].name)"""
    assert subprocess.check_output([sys.executable, "-B", "-c", script], text=True) == "f\n"
    assert not list(tmp_path.iterdir())


def test_a_read_only_folder_still_gives_hits(compilations, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    assert works()
    monkeypatch.setattr(os, "utime", refuse)  # modes mean nothing where tests run as root
    monkeypatch.setattr(os, "replace", refuse)
    assert works() and len(compilations) == 1
    assert tilewright.compile(TEXT.replace("3.0", "4.0"))["f"](ZEROS, 2)[1] == 4


def test_the_least_recently_used_entries_go(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TILEWRIGHT_CACHE_SIZE", "350 kB")
    keys, entry = [cache.key(str(n)) for n in range(5)], Compiled([bytes(10**5)], Interface())
    draft, other = tmp_path / f".{keys[0][:50]}.0123456789ab.tmp", tmp_path / "notes.txt"
    for age, key in enumerate(keys[:3]):
        cache.store(key, entry)
        os.utime(tmp_path / key, (age, age))
    for path in (draft, other):
        path.write_bytes(bytes(10**6))
        os.utime(path, (0, 0))
    assert cache.load(keys[0]) == entry
    cache.store(keys[3], entry)
    cache.store(keys[4], Compiled([bytes(10**6)], Interface()))
    assert {path.name for path in tmp_path.iterdir()} == {keys[0], keys[2], keys[3], other.name}


def test_a_size_of_zero_turns_the_cache_off(compilations, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_SIZE", "0")
    assert works() and not list(tmp_path.iterdir())
    monkeypatch.setenv("TILEWRIGHT_CACHE_SIZE", "lots")
    with pytest.raises(tilewright.Error, match="must be a size such as 500M"):
        works()


def test_constants_come_back_aligned_and_splats_stay_small(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    arrays = [np.arange(3, dtype=np.int8), np.arange(6.0).reshape(2, 3).T, np.zeros((0, 2))]
    arrays.append(np.broadcast_to(np.float32(2), (1000, 1000)))
    cache.store(key := cache.key(), Compiled([b"abc"], Interface(globals=arrays)))
    found = cache.load(key).interface.globals
    assert all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in zip(found, arrays))
    assert found[1].ctypes.data % 64 == 0 and (tmp_path / key).stat().st_size < 2000
