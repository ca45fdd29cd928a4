# From the repository's root: docker build -f deploy/Dockerfile -t dratio:local .
FROM python:3.11-slim
COPY pyproject.toml README.md /src/
COPY dratio /src/dratio
RUN pip install --no-cache-dir "/src[cluster,fcs,netcdf]"
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 1000
WORKDIR /data
CMD ["dratio", "--help"]
