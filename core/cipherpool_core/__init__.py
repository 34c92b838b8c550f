"""The core of Cipherpool: studies, plans and protocols, with no network and no storage."""
