"""Each scenario over each transport. `python -m loadtest` starts the servers, and gives this file its plan."""

from grpc.experimental.gevent import init_gevent

from loadtest.steps import Steps  # noqa: F401 - Locust looks for the shape here
from loadtest.users import LoginUser, ReportUser, StudyUser

init_gevent()  # After Locust has patched the standard library, and before any channel. Else a call blocks all users.


class LoginOverRest(LoginUser):
    transport = "REST"


class LoginOverGrpc(LoginUser):
    transport = "gRPC"


class PrefheOverRest(StudyUser):
    scenario, transport = "prefhe", "REST"


class PrefheOverGrpc(StudyUser):
    scenario, transport = "prefhe", "gRPC"


class PrioOverRest(StudyUser):
    scenario, transport = "prio", "REST"


class PrioOverGrpc(StudyUser):
    scenario, transport = "prio", "gRPC"


class UnlynxOverRest(StudyUser):
    scenario, transport = "unlynx", "REST"


class UnlynxOverGrpc(StudyUser):
    scenario, transport = "unlynx", "gRPC"


class OutsourcedOverRest(StudyUser):
    scenario, transport = "outsourced", "REST"


class OutsourcedOverGrpc(StudyUser):
    scenario, transport = "outsourced", "gRPC"


class SecretOverRest(StudyUser):
    scenario, transport = "secret", "REST"


class SecretOverGrpc(StudyUser):
    scenario, transport = "secret", "gRPC"


class ReportsOverRest(ReportUser):
    transport = "REST"


class ReportsOverGrpc(ReportUser):
    transport = "gRPC"
