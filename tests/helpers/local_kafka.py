"""The tests' broker, which speaks every security protocol, and an independent admin for it."""

import asyncio
import socket
import subprocess
from contextlib import ExitStack

import trustme
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.errors import KafkaError
from aiokafka.protocol.admin import CreateAclsRequest
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

import broker
from commands import wait_for

PASSWORD = "correct-horse"
PROTOCOLS = ("CONTROLLER", "PLAINTEXT", "SASL_PLAINTEXT", "SSL", "SASL_SSL")
SCRAMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
MODULES = "org.apache.kafka.common.security"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


def listens(port):
    with socket.socket() as client:
        return not client.connect_ex(("127.0.0.1", port))


def cut_log(data_folder, topic, offset):
    """Drop a stopped broker's records from `offset` on, as a power cut does before a flush."""
    for segment in (data_folder / f"{topic}-0").glob("*.log"):
        content, start = segment.read_bytes(), 0
        while start < len(content) and int.from_bytes(content[start : start + 8]) < offset:
            start += 12 + int.from_bytes(content[start + 8 : start + 12])  # a batch's length
        if int(segment.stem) >= offset > 0:
            for file in segment.parent.glob(f"{segment.stem}.*"):
                file.unlink()
        else:
            segment.write_bytes(content[:start])


class LocalKafka:
    """The user `alice` may do anything, and `bob` only what he is granted."""

    def __init__(self, folder):
        self.folder = folder
        self.ports = dict(zip(PROTOCOLS, free_ports(len(PROTOCOLS)), strict=True))
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        for name, identity in ("broker", "127.0.0.1"), ("client", "client.test"):
            leaf = authority.issue_cert(identity, common_name="alice")
            key = load_pem_private_key(leaf.private_key_pem.bytes(), None)
            pkcs8 = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())  # for Java
            (folder / f"{name}.pem").write_bytes(pkcs8 + leaf.cert_chain_pems[0].bytes())
        settings = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:.*CN=([a-z]*).*/$1/",
            "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAMS]),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:alice",
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
        }
        for listener in "sasl_plaintext", "sasl_ssl":
            settings[f"listener.name.{listener}.plain.sasl.jaas.config"] = (
                f'{MODULES}.plain.PlainLoginModule required user_alice="{PASSWORD}" '
                f'user_bob="{PASSWORD}";'
            )
            for scram in SCRAMS:
                name = f"listener.name.{listener}.{scram.lower()}.sasl.jaas.config"
                settings[name] = f"{MODULES}.scram.ScramLoginModule required;"
        users = [f"--add-scram={scram}=[name=alice,password={PASSWORD}]" for scram in SCRAMS]
        java, *arguments = broker.prepare(folder, self.ports, settings, users)
        self._command = [java, broker.QUICK_START, *arguments]
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def address(self, protocol="PLAINTEXT"):
        return f"127.0.0.1:{self.ports[protocol]}"

    def url(self, protocol="PLAINTEXT"):
        return f"kafka://{self.address(protocol)}"

    def start(self):
        if self.process is None:
            with (self.folder / "log").open("a") as log:
                self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
            wait_for(self._answers)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def admin(self, action):
        async def act():
            client = AIOKafkaAdminClient(bootstrap_servers=self.address())
            try:
                await client.start()
                return await action(client)
            finally:
                await client.close()

        return asyncio.run(act())

    def create(self, name, partitions=1, **config):
        topic = NewTopic(name, partitions, 1, topic_configs=config)
        self.admin(lambda admin: admin.create_topics([topic]))
        wait_for(lambda: name in self.admin(lambda admin: admin.list_topics()))

    def grant(self, kind, prefix, *operations):
        """Let `bob` use the topics or the groups whose names begin with `prefix`."""
        codes = {"topic": 2, "group": 3, "read": 3, "write": 4, "prefixed": 4, "allow": 3}
        for operation in operations:
            grant = CreateAclsRequest(
                codes[kind],
                prefix,
                codes["prefixed"],
                "User:bob",
                "*",
                codes[operation],
                codes["allow"],
            )
            self.admin(lambda admin, grant=grant: admin._send_request(grant))

    def members(self, group):
        """The number of the group's members, or 0 unless it is stable."""
        try:
            (reply,) = self.admin(lambda admin: admin.describe_consumer_groups([group]))
        except KafkaError:  # The broker creates its topic of offsets when it is first needed.
            return 0
        _, _, state, _, _, members, *_ = reply.groups[0]
        return len(members) if state == "Stable" else 0

    def kcat(self, topic, *args, **run):
        command = ["kcat", "-P", "-b", self.address(), "-t", topic, *args]
        subprocess.run(command, check=True, timeout=60, **run)

    def delete(self, name):
        self.admin(lambda admin: admin.delete_topics([name]))

    def clear(self, prefix):
        """Delete these topics. A new client reads every topic's metadata, so they slow it."""
        names = self.admin(lambda admin: admin.list_topics()) if self.process else []
        if names := [name for name in names if name.startswith(prefix)]:
            self.admin(lambda admin: admin.delete_topics(names))

    def expire(self, name, before):
        """What retention would do, at once."""
        cut = {TopicPartition(name, 0): RecordsToDelete(before)}
        self.admin(lambda admin: admin.delete_records(cut))

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.admin(lambda admin: admin.describe_cluster())["brokers"]
        except (KafkaError, OSError):
            return False
