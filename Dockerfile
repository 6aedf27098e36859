FROM python:3.15-slim-bookworm

# PostgreSQL and Redis serve `sandscope up`, and pg_dump serves `sandscope backup`.
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql redis-server \
    && rm -rf /var/lib/apt/lists/* /var/lib/postgresql
COPY . /source
RUN pip install --no-cache-dir /source \
    && useradd --system --create-home sandscope \
    && install -d -o sandscope -m 700 /data

USER sandscope
WORKDIR /home/sandscope
ENV SANDSCOPE_DATA_DIR=/data
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["sandscope"]
CMD ["up", "--host", "0.0.0.0"]
