# Stands in for the official PostgreSQL and Redis images, on a cluster that can pull nothing.
ARG BASE
FROM ${BASE}
RUN groupadd -g 999 postgres && useradd -u 999 -g 999 postgres && apt-get update -qq \
    && apt-get install -qqy --no-install-recommends postgresql-17 redis-server >/dev/null
ENV PATH=/usr/lib/postgresql/17/bin:$PATH
STOPSIGNAL SIGINT
