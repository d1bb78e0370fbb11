"""One Kafka node that is its own controller, and more brokers that may join it."""

import base64
import subprocess
import uuid
from pathlib import Path

from .install import class_path
from .server import HOST, Server, free_port, java

USER, PASSWORD = "dummy-user", "dummy-password"
SCRAM_MECHANISMS = ["SCRAM-SHA-256", "SCRAM-SHA-512"]

INTERNAL_TOPICS: dict[str, object] = {
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
}
SHORT_WAITS = {
    "group.initial.rebalance.delay.ms": 0,
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 500,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.segment.delete.delay.ms": 500,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    # After a kill, the node cannot register again until its old session has ended.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
    "unclean.leader.election.interval.ms": 500,
}


class Node(Server):
    """`address` is its plain listener."""

    def __init__(self, folder: Path, cluster: str, controller: str, cheap: bool) -> None:
        self.java = java(class_path("kafka"), "512m" if cheap else "1g", cheap)
        super().__init__(folder)
        self.cluster, self.controller = cluster, controller
        self.address = f"{HOST}:{self.port}"

    def prepare(self, *command: str) -> None:
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")

    def write_properties(self, own: dict[str, object]) -> None:
        properties = {
            **INTERNAL_TOPICS,
            **SHORT_WAITS,
            "auto.create.topics.enable": "false",
            "log.dirs": "data",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{self.controller}",
            **own,
        }
        (self.folder / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))

    def format_storage(self, *flags: str) -> None:
        usual = ["--config=server.properties", f"--cluster-id={self.cluster}"]
        self.prepare(*self.java, "kafka.tools.StorageTool", "format", *usual, *flags)

    def command(self) -> list[str]:
        says_when_ready = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
        return [*self.java, says_when_ready, f"-Djava.io.tmpdir={self.folder}", "kafka.Kafka", "server.properties"]

    def is_ready(self) -> bool:
        return b"Kafka Server started" in self.log.read_bytes()


class Kafka(Node):
    """The node with the id 1. `secure_address` takes PLAIN and SCRAM over TLS, and shows `certificate`."""

    def __init__(self, folder: Path, cheap: bool = True) -> None:
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        super().__init__(folder, cluster, f"{HOST}:{free_port()}", cheap)
        self.secure_address = f"{HOST}:{free_port()}"
        self.certificate = self.folder / "certificate.pem"
        self.make_certificate()
        self.configure()
        self.format_storage(*(f"--add-scram={name}=[name={USER},password={PASSWORD}]" for name in SCRAM_MECHANISMS))

    def secure_properties(self, mechanism: str = "PLAIN") -> dict[str, str]:
        """librdkafka's properties for `secure_address`."""
        tls = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(self.certificate)}
        return tls | {"sasl.mechanism": mechanism, "sasl.username": USER, "sasl.password": PASSWORD}

    def make_certificate(self) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "key.pem"]
        names = ["-subj", "/CN=kafka", "-addext", f"subjectAltName=IP:{HOST}"]
        self.prepare("openssl", "req", "-x509", "-days", "365", *key, *names, "-out", self.certificate.name)
        (self.folder / "keystore.pem").write_text((self.folder / "key.pem").read_text() + self.certificate.read_text())

    def configure(self) -> None:
        listeners = f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address}"
        modules = "org.apache.kafka.common.security"
        plain = f'{modules}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"{listeners},CONTROLLER://{self.controller}",
            "advertised.listeners": listeners,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "keystore.pem",
            "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM_MECHANISMS]),
            "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
        }
        for mechanism in SCRAM_MECHANISMS:
            key = f"listener.name.sasl_ssl.{mechanism.lower()}.sasl.jaas.config"
            properties[key] = f"{modules}.scram.ScramLoginModule required;"
        self.write_properties(properties)


class Broker(Node):
    """One more broker in the cluster of `first`. Its id is `number`."""

    def __init__(self, folder: Path, first: Kafka, number: int) -> None:
        super().__init__(folder, first.cluster, first.controller, cheap=True)
        listeners = f"PLAINTEXT://{self.address}"
        self.write_properties({"process.roles": "broker", "node.id": number, "listeners": listeners})
        self.format_storage()
