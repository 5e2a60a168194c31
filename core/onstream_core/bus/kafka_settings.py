"""How to reach a Kafka cluster, and how its topics are created. It does not import aiokafka."""

import ssl
from pathlib import Path
from typing import Any, Literal

from onstream_core.config.settings import MB, Settings, setting
from onstream_core.config.storage import Storage
from onstream_core.errors import SettingError
from onstream_core.wire.messages import Topic

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
MAX_MESSAGE = 16 * MB  # a report on 10,000 classes with long names
FRAME_PARTITIONS = 4  # Up to this many replicas of the API share a topic that onstream creates.


class KafkaSettings(Settings):
    """Kafka"""

    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = setting(
        "PLAINTEXT", "How connections to the brokers are secured."
    )
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = setting(
        "PLAIN", "Used with a SASL protocol."
    )
    kafka_username: str | None = setting(None, "The SASL user name.")
    kafka_password: str | None = setting(None, "The SASL password.", secret=True)
    kafka_ca_file: str | None = setting(None, "Authorities to trust (PEM). Default: the system's.")
    kafka_cert_file: str | None = setting(None, "This client's certificate (PEM), for mutual TLS.")
    kafka_key_file: str | None = setting(None, "The certificate's key, if it is in another file.")
    kafka_key_password: str | None = setting(None, "The password of that key.", secret=True)
    kafka_compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = setting(
        "none", "The codec for writing. Every codec is read."
    )
    kafka_group: str | None = setting(
        None, "The consumer group that lag tools see. Default: PREFIX.learner."
    )
    kafka_timeout: float = setting(10.0, "Seconds before a silent broker counts as down.", low=1)
    kafka_retention_days: float = setting(
        7.0, "Retention of the uncompacted topics that onstream creates.", low=0.001, high=1e6
    )
    kafka_join_partitions: int = setting(
        1,
        "Partitions of the join's topics, if onstream creates them. Each can have a worker.",
        low=1,
    )

    def connection(self) -> dict[str, Any]:
        """The arguments that every aiokafka client takes."""
        protocol = self.kafka_security_protocol
        given = [self.kafka_username, self.kafka_password]
        if protocol.startswith("SASL") and not all(given):
            raise SettingError(f"{protocol} needs both kafka.username and kafka.password")
        if any(given) and not protocol.startswith("SASL"):
            raise SettingError(
                "a Kafka login needs kafka.security_protocol = SASL_SSL or SASL_PLAINTEXT"
            )
        if (self.kafka_ca_file or self.kafka_cert_file) and not protocol.endswith("SSL"):
            raise SettingError("certificates need kafka.security_protocol = SSL or SASL_SSL")
        return {
            "client_id": "onstream",
            "request_timeout_ms": int(self.kafka_timeout * 1000),
            "security_protocol": protocol,
            "ssl_context": self._tls() if protocol.endswith("SSL") else None,
            "sasl_mechanism": self.kafka_sasl_mechanism,
            "sasl_plain_username": self.kafka_username,
            "sasl_plain_password": self.kafka_password,
        }

    def topic_config(self, topic: Topic, storage: Storage) -> dict[str, str]:
        retention = int(self.kafka_retention_days * DAY_MS)
        by_age = {"cleanup.policy": "delete", "retention.ms": str(retention)}
        if topic in (Topic.SAMPLES, Topic.REJECTS, Topic.LABELS):
            return by_age
        if topic is Topic.CAMERAS:  # Only its end is ever read.
            brief = dict.fromkeys(("retention.ms", "segment.ms"), str(HOUR_MS))
            return (
                by_age | brief | dict.fromkeys(("retention.bytes", "segment.bytes"), str(50 * MB))
            )
        caps_mb = {  # for each partition
            Topic.PREDICTIONS: storage.max_predictions_mb,
            Topic.FRAMES: storage.max_unread_mb / FRAME_PARTITIONS,
        }
        if topic in caps_mb:
            cap = int(caps_mb[topic] * MB)
            return by_age | {"retention.bytes": str(cap), "segment.bytes": str(100 * MB)}
        # Only a key's last message matters, and compaction keeps it however old it gets.
        return {
            "cleanup.policy": "compact",
            "segment.ms": str(HOUR_MS),
            "max.message.bytes": str(MAX_MESSAGE),
        }

    def _tls(self) -> ssl.SSLContext:
        ca, cert, key = (
            Path(name).expanduser() if name else None
            for name in (self.kafka_ca_file, self.kafka_cert_file, self.kafka_key_file)
        )
        try:
            context = ssl.create_default_context(cafile=ca)
        except OSError as error:
            raise SettingError(f"cannot use kafka.ca_file {ca}: {error.strerror}") from None
        try:
            if cert:
                context.load_cert_chain(cert, key, self.kafka_key_password or "")
        except OSError as error:
            raise SettingError(
                f"cannot use kafka.cert_file {cert}: check it, kafka.key_file and "
                f"kafka.key_password ({error.strerror})"
            ) from None
        return context
