"""Private selected sums over tables that their owners host in the clear. One scope is one query."""

from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.subjects.hosted import admission, catalogue, host, messages
from cipherpool_core.subjects.hosted.query import Query

SELECT = Protocol(
    name="select",
    servers={},
    kinds=messages.KINDS,
    steps=(host.deal_blinds, host.fold_chunk, host.add_chunks, host.reply),
    admit=admission.admit,
    explain=admission.explain,
    options=Query,
    implied=admission.implied,
    derive=admission.derive,
    agreed=admission.agreed,
    compile=lambda study: None,
    hosts=lambda study: [table.host for table in study.options(Query).hosted],
)

CATALOGUE = Protocol(
    name="catalogue",
    servers={},
    kinds=(catalogue.ENQUIRY, catalogue.LISTING),
    steps=(catalogue.list_tables,),
    admit=catalogue.admit,
    explain=catalogue.explain,
    options=catalogue.Options,
    compile=lambda study: None,
    hosts=lambda study: [study.options(catalogue.Options).host],
)
