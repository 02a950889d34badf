"""Stands in for the `spaces` package with what ZeroGPU does to a call: a real fork, and pickles both ways."""

import multiprocessing
import os
import pickle

from gradio.context import LocalContext


def GPU(duration):
    def decorate(generator):
        def in_worker(arguments, pipe):
            try:
                for value in generator(*pickle.loads(arguments)):
                    pipe.send(("value", value))
                pipe.send(("end", None))
            except Exception as error:
                pipe.send(("error", type(error).__name__))
            os._exit(0)

        def call(*arguments):
            request = LocalContext.request.get(None)
            print("GPU call for", request and request.headers.get("x-ip-token"), flush=True)
            reader, writer = multiprocessing.Pipe(duplex=False)
            worker = multiprocessing.get_context("fork").Process(
                target=in_worker, args=(pickle.dumps(arguments), writer)
            )
            worker.start()
            writer.close()
            try:
                while (message := reader.recv())[0] == "value":
                    yield message[1]
                if message[0] == "error":
                    raise RuntimeError(message[1])
            finally:
                worker.kill()
                worker.join()

        return call

    return decorate
