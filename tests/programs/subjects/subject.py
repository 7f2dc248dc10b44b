"""A program whose hot functions and waits are known. The tests name its lines."""

import statistics
import sys
import threading
import time


def heavy(value):
    for _ in range(5000):
        value = (value * 31 + 7) % 1000003
    return value


def light(value):
    for _ in range(2000):
        value = (value * 31 + 7) % 1000003
    return value


def third(value):
    for _ in range(1500):
        value = (value * 31 + 7) % 1000003
    return value


def fourth(value):
    for _ in range(1000):
        value = (value * 31 + 7) % 1000003
    return value


def fünfte(value):
    for _ in range(500):
        value = (value * 31 + 7) % 1000003
    return value


def work():
    fünfte(fourth(third(light(heavy(1)))))


def take(lock):
    lock.acquire()


def serve():
    """One thread hangs, and each burst of work gets a new thread, as in a threading server."""
    lock = threading.Lock()
    lock.acquire()
    threading.Thread(target=take, args=(lock,)).start()
    print("started", flush=True)
    while True:
        thread = threading.Thread(target=batch, args=(5,))
        thread.start()
        thread.join()
        time.sleep(0.001)


def batch(rounds):
    began = time.monotonic()
    for _ in range(rounds):
        work()
    return time.monotonic() - began


def timed():
    print("started", flush=True)
    while True:
        print(statistics.median(batch(100) for _ in range(11)), flush=True)


def run_briefly(name):
    """The function is freed after its one call, and the next one takes its place in memory."""
    names = {}
    exec(f"def {name}():\n    for _ in range(1000000): pass", names)  # noqa: S102
    names.pop(name)()


def calls_one():
    run_briefly("one")


def calls_two():
    run_briefly("two")


if "timed" in sys.argv:
    timed()
elif "passing" in sys.argv:
    print("started", flush=True)
    while True:
        calls_one()
        calls_two()
else:
    serve()
