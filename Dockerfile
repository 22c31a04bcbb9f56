FROM python:3.15-slim AS build
ARG EXTRAS=postgres,server
COPY . /source
RUN python -m venv /opt/duebook \
    && /opt/duebook/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

FROM python:3.15-slim
COPY --from=build /opt/duebook /opt/duebook
RUN useradd --uid 10001 --user-group --create-home --home-dir /data duebook
ENV PATH=/opt/duebook/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
# Holds duebook.toml and, with SQLite, the ledger, so it must be a volume.
WORKDIR /data
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["duebook"]
CMD ["serve", "--host", "0.0.0.0"]
