FROM python:3.11-slim AS build
# The cloud SDKs to include. Name only yours for a smaller image: --build-arg EXTRAS=aws
ARG EXTRAS=aws,azure,gce
COPY . /src
RUN python -m venv /opt/ebbtide \
    && /opt/ebbtide/bin/pip install --no-cache-dir --constraint /src/requirements.lock "/src[${EXTRAS}]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home ebbtide
COPY --from=build /opt/ebbtide /opt/ebbtide
ENV PATH=/opt/ebbtide/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["ebbtide"]
CMD ["--help"]
