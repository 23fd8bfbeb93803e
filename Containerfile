# Tidegate alone. Add your jobs in an image that starts FROM this one, or mount them at /srv/tidegate.
FROM docker.io/library/python:3.15-slim

COPY pyproject.toml README.md /usr/src/tidegate/
COPY dependency /usr/src/tidegate/dependency
COPY scheduler /usr/src/tidegate/scheduler
COPY signals /usr/src/tidegate/signals
COPY tidegate /usr/src/tidegate/tidegate
RUN pip install --no-cache-dir '/usr/src/tidegate[postgres,celery,alerts,kubernetes]' \
    && useradd --uid 10001 --no-create-home --home-dir /var/lib/tidegate tidegate \
    && install --directory --owner tidegate /var/lib/tidegate

USER 10001
WORKDIR /srv/tidegate
ENV TIDEGATE_STATE_DIRECTORY=/var/lib/tidegate/state
VOLUME /var/lib/tidegate
EXPOSE 8750
ENTRYPOINT ["tidegate"]
CMD ["serve", "--host", "0.0.0.0"]
