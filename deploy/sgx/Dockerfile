# The key server under Gramine. Build it from the checkout's root, with `make sgx-image`.
ARG BASE=gramineproject/gramine:1.9-jammy

FROM ${BASE}
RUN apt-get update -qq && apt-get install -qqy --no-install-recommends python3-venv libgomp1 >/dev/null \
    && rm -rf /var/lib/apt/lists/*
ARG WHEEL
COPY requirements.txt ${WHEEL} deploy/sgx/manifest.py deploy/sgx/keyserver.manifest.template /source/
# Gramine hides modification times, so bytecode must be checked by neither those nor a hash: the measurement covers it.
RUN python3 -m venv /tools && /tools/bin/pip install --quiet uv \
    && /tools/bin/uv venv --quiet --python /usr/bin/python3.10 /opt/cipherpool \
    && /tools/bin/uv pip install --quiet --no-cache --python /opt/cipherpool --constraint /source/requirements.txt /source/*.whl \
    && sed -i '/^uv = /d' /opt/cipherpool/pyvenv.cfg \
    && rm -r /tools /opt/cipherpool/lib/python3.10/site-packages/cipherpool-*.dist-info/RECORD \
    && rm -f /opt/cipherpool/lib/python3.10/site-packages/cipherpool-*.dist-info/*.json \
    && python3 -m compileall -qq -f --invalidation-mode unchecked-hash /opt/cipherpool/lib /usr/lib/python3.10
WORKDIR /enclave
ARG SIZE=4G
RUN --mount=type=secret,id=key,required=true \
    /opt/cipherpool/bin/python -B /source/manifest.py keyserver.manifest --size "$SIZE" \
    && gramine-sgx-sign --key /run/secrets/key --manifest keyserver.manifest --output keyserver.manifest.sgx
USER 10001:10001
ENTRYPOINT ["gramine-sgx", "keyserver"]
