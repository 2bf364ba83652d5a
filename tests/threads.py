"""A cluster of threads in this process, which exchange messages as Dask's workers do."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from gpuboost.hypercube import Hypercube, neighbours


class Abandoned(Exception):
    pass


class Post:
    """Only the thread that holds `turn` runs, since the emulator is for one at a time."""

    def __init__(self, rank, size, queues, turn):
        self.rank, self.peers, self.queues, self.turn = rank, neighbours(rank, size), queues, turn
        self.sent = []

    def send(self, peer, message):
        assert peer in self.peers
        self.sent.append(len(message))
        self.queues[self.rank, peer].put(message)

    def receive(self, peer):
        self.turn.release()
        message = self.queues[peer, self.rank].get()
        self.turn.acquire()
        if message is None:
            raise Abandoned
        return message


def on_threads(size, work):
    """Every worker's `work(cluster)`, by rank."""
    queues, turn = defaultdict(SimpleQueue), threading.Lock()
    for rank in range(size):
        for peer in neighbours(rank, size):
            queues[rank, peer]

    def take_part(rank):
        post = Post(rank, size, queues, turn)
        try:
            with turn:
                return work(Hypercube(rank, size, post))
        finally:
            for peer in post.peers:
                queues[rank, peer].put(None)

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(take_part, rank) for rank in range(size)]
    for future in futures:
        if not isinstance(future.exception(), Abandoned):
            future.result()
    return [future.result() for future in futures]
