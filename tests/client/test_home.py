import base64
import stat

import pytest

from cipherpool import Home
from cipherpool.errors import InputError, TrustError


def test_a_key_is_private_and_never_overwritten():
    home = Home()
    fingerprint = home.create_identity()
    with pytest.raises(InputError, match="already holds"):
        home.create_identity()
    assert home.fingerprint == fingerprint
    assert [stat.S_IMODE(path.stat().st_mode) for path in (home.path, *home.path.iterdir())] == [0o700, 0o600]


def test_a_passphrase_locks_the_key_and_what_is_kept(monkeypatch):
    home = Home()
    home.create_identity("caf\u00e9 horse")
    identity = home.unlock("cafe\u0301 horse")
    home.keep(identity, "scope", "step", b"a lattice key!!")
    assert home.kept(identity, "scope", "step") == b"a lattice key!!"
    stored = b"".join(path.read_bytes() for path in home.path.rglob("*.json"))
    for secret in (identity.export_secret_seed()[:30], b"a lattice key!!"):
        assert base64.urlsafe_b64encode(secret) not in stored
    with pytest.raises(InputError, match="wrong"):
        home.unlock("other")
    with pytest.raises(InputError, match="locked"):
        home.unlock()
    monkeypatch.setenv("CIPHERPOOL_PASSPHRASE", "caf\u00e9 horse")
    assert home.unlock().root == identity.root


def test_a_confirmed_fingerprint_changes_only_on_request(tmp_path):
    home, (first, second) = Home(), (Home(tmp_path / name).create_identity() for name in "ab")
    home.trust("North", first)
    with pytest.raises(TrustError):
        home.trust("north", second)
    assert home.trusted() == {"north": first}
    home.trust("north", second, replace=True)
    assert home.trusted() == {"north": second}
    with pytest.raises(InputError, match="not a name"):
        home.trust("../identity", first)


def test_a_damaged_file_is_named():
    home = Home()
    home.create_identity()
    (home.path / "identity.json").write_text("{}")
    with pytest.raises(InputError, match=r"identity\.json is damaged"):
        home.unlock()
