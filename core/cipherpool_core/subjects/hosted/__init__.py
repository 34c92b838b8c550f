"""A client gets sums over rows that it picks in secret from tables that their owners host. One scope is one query.

See Figure 1 and section 3 of Subramaniam, Wright and Yang, "Experimental Analysis of Privacy-Preserving Statistics
Computation". Section numbers in this folder are that paper's.
"""

from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.runtime.roles import HOST
from cipherpool_core.subjects.hosted import admission, catalogue, host, messages, oblivious_host
from cipherpool_core.subjects.hosted.query import Query

SELECT = Protocol(
    name="select",
    servers={},
    kinds=messages.KINDS,
    steps=(host.deal_blinds, host.fold_chunk, host.add_chunks, host.reply, *oblivious_host.STEPS),
    admit=admission.admit,
    explain=admission.explain,
    options=Query,
    implied=admission.implied,
    derive=admission.derive,
    agreed=admission.agreed,
    subject=admission.HostedQuery(),
    named_servers=lambda study: {table.host: HOST for table in study.options(Query).hosted},
)

CATALOGUE = Protocol(
    name="catalogue",
    servers={},
    kinds=(catalogue.ENQUIRY, catalogue.LISTING),
    steps=(catalogue.list_tables,),
    admit=catalogue.admit,
    explain=catalogue.explain,
    options=catalogue.Options,
    subject=catalogue.Enquiry(),
    named_servers=lambda study: {study.options(catalogue.Options).host: HOST},
)
