"""A folder's backup, without a gateway."""

import pytest

from cipherpool import Budgets, Home, back_up, restore
from cipherpool._internal.home import backup
from cipherpool.errors import InputError
from cipherpool_core.crypto.identity import Identity
from support import cli

PASSPHRASE = "a passphrase that is long"
SOUTH = Identity().card("south").fingerprint


@pytest.fixture
def home(tmp_path):
    (home := Home(tmp_path / "home")).create_identity("the key's own")
    home.trust("south", SOUTH)
    Budgets(home).set("patients", 3)
    home.keep(home.unlock("the key's own"), "0" * 64, "open_answer", b"a result")
    (home.path / "precomputed").mkdir()
    (home.path / "precomputed/used-once.block").write_bytes(b"randomness")
    back_up(home, tmp_path / "file", PASSPHRASE, unlock="the key's own")
    return home


def test_a_restored_folder_has_all_but_what_must_not_be_used_twice(home, tmp_path):
    new = Home(tmp_path / "new")
    assert restore(new, tmp_path / "file", PASSPHRASE) == home.fingerprint
    assert (new.trusted(), Budgets(new).list()) == ({"south": SOUTH}, Budgets(home).list())
    assert new.kept(new.unlock(PASSPHRASE), "0" * 64, "open_answer") == b"a result"
    assert not (new.path / "precomputed").exists()
    assert {path.stat().st_mode & 0o077 for path in new.path.rglob("*") if path.is_file()} == {0}
    with pytest.raises(InputError, match="locked"):
        new.unlock()


def test_the_file_shows_nothing_and_any_change_is_noticed(home, tmp_path):
    content = (tmp_path / "file").read_bytes()
    for secret in (home.unlock("the key's own").export_secret_seed(), b"south", b"patients", PASSPHRASE.encode()):
        assert secret not in content
    attempts = [(content, "another passphrase"), (content[:-1], PASSPHRASE), (b"", PASSPHRASE)]
    attempts += [
        (content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :], PASSPHRASE) for at in (10, 50, len(content) - 1)
    ]
    for changed, passphrase in attempts:
        (tmp_path / "changed").write_bytes(changed)
        with pytest.raises(InputError, match=r"passphrase is wrong|is not a backup"):
            restore(Home(tmp_path / "new"), tmp_path / "changed", passphrase)
    assert not (tmp_path / "new").exists()


def test_nothing_is_overwritten_and_a_short_passphrase_is_refused(home, tmp_path):
    with pytest.raises(InputError, match="already holds an identity"):
        restore(home, tmp_path / "file", PASSPHRASE)
    with pytest.raises(InputError, match="never replaces a file"):
        back_up(home, tmp_path / "file", PASSPHRASE, unlock="the key's own")
    with pytest.raises(InputError, match="at least 12 characters"):
        back_up(home, tmp_path / "other", "short")


@pytest.mark.parametrize(
    "name", ["../outside", "trust/../../outside", "/tmp/outside", "identity.json", "trust/..\\..\\x"]
)
def test_a_crafted_backup_writes_nowhere_else(tmp_path, name):
    contents, lock = (
        backup._Contents.model_construct(seed=bytes(32), locked=False, made=0.0, files={name: b"x"}),
        backup.Lock.new(),
    )
    sealed = lock.cipher(PASSPHRASE).encrypt(backup.NONCE, contents.pack(), b"cipherpool/1/backup")
    (tmp_path / "file").write_bytes(backup._Backup(kind="cipherpool backup", lock=lock, sealed=sealed).pack())
    with pytest.raises(InputError, match="is not a backup"):
        restore(Home(tmp_path / "new"), tmp_path / "file", PASSPHRASE)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_the_command_needs_a_passphrase(tmp_path):
    Home().create_identity()
    assert "CIPHERPOOL_BACKUP_PASSPHRASE" in cli("identity", "backup", tmp_path / "file", status=2)
