# What a careful user writes today: the same system and the same locked wheels, installed by one
# `uv pip install` with a cache mount. INDEX is a folder of wheels served on loopback.
FROM scratch AS system
ADD layers/system.tar.gz layers/python.tar.gz layers/cuda.tar.g[z] /
ENV VIRTUAL_ENV=/opt/venv UV_CACHE_DIR=/var/cache/uv
ARG INDEX

# Not timed: fills the cache mount, so that the wheels are downloaded, and unpacked too.
FROM system AS warm
RUN --mount=type=cache,target=/var/cache/uv --mount=source=tools/uv,target=/usr/local/bin/uv \
    --mount=source=requirements.txt,target=/run/requirements.txt \
    uv pip install --quiet --no-index --find-links "$INDEX" --no-deps --link-mode symlink -r /run/requirements.txt

FROM system
RUN --mount=type=cache,target=/var/cache/uv --mount=source=tools/uv,target=/usr/local/bin/uv \
    --mount=source=requirements.txt,target=/run/requirements.txt \
    uv pip install --quiet --no-index --find-links "$INDEX" --no-deps --link-mode copy -r /run/requirements.txt \
    --offline --compile-bytecode
