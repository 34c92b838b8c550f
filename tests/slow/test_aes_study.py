"""Three parties under prefhe-aes, at full security and through real servers, with a crash on the way."""

import os
import subprocess
import time

import psutil

from bench.measure import largest_server
from cipherpool import run
from cipherpool._internal.local.stack import Stack, every_server
from support import COMMAND, ROWS, expected, pool, study, wait_for
from support.inside import down, entries

WITHOUT_OPENFHE = "raise ImportError('there is no lattice library on this machine')"


def test_the_exact_answer_with_no_round_of_aes_done_twice(tmp_path, files):
    def done():
        return [x["step"] for x in entries(stack.roles["evaluator"]) if x["event"] == "step done" and x["scope"] == aes]

    (tmp_path / "openfhe.py").write_text(WITHOUT_OPENFHE)
    with Stack(tmp_path / "stack", [server for server in every_server() if server.role != "aggregator"]) as stack:
        stack.connect()
        members, started = stack.enrol(list(ROWS)), time.monotonic()
        north = members["north"]
        aes = north.propose(study(protocol="prefhe-aes"))
        for member in members.values():
            member.approve(aes)
        for party, member in members.items():
            member.enrol(aes)
            command = [COMMAND, "--home", member.home.path, "study", "contribute", aes, "--data", files[party]]
            subprocess.run(command, env={**os.environ, "PYTHONPATH": str(tmp_path)}, check=True)
        uploads = [event.size for event in north.show(aes).events if event.kind == "contribution"]
        assert len(uploads) == 3
        assert max(uploads) < 200

        wait_for(lambda: "aes_round_5" in done(), 1500)
        assert north.result(pool(members, files)).rows == expected(ROWS)
        assert "aes_round_10" not in done()  # The light study did not wait for the heavy one.
        wait_for(lambda: "aes_round_7" in done(), 600)
        peak, workers = largest_server(stack), psutil.Process(stack.roles["evaluator"].process.pid).children()
        with down(stack, "evaluator"):
            for worker in workers:
                worker.kill()
        assert " of 10 stages" in north.show(aes).detail

        fractions = []
        assert north.result(aes, progress=lambda stage, fraction: fractions.append(fraction)).rows == expected(ROWS)
        assert 0.7 <= fractions[0] < fractions[-1]
        assert done()[:10] == [f"aes_round_{number}" for number in range(1, 11)]
        assert peak < 8 * 2**30 / 1e6
        print(f"\n{time.monotonic() - started:.0f} s in all. The largest process took {peak:,.0f} MB.")


def test_a_product_that_is_reencrypted():
    def table(party, name):
        return {"from": [party], "max_rows": 1, "columns": {name: {"type": "integer", "min": -600, "max": 600}}}

    tables = {"a": table("north", "x"), "b": table("south", "y")}
    product = study(parties=["north", "south"], recipients=["north"], tables=tables, query="SELECT x * y FROM a, b")
    product |= {"protocol": "prefhe-aes", "release": "reencrypt"}
    assert run(product, {"north": [{"x": -599}], "south": [{"y": 600}]}).rows == ((-359_400,),)
