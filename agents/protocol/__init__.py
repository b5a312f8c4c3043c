"""The messages between an agent and the server. docs/agent-protocol.md describes the exchange.

Both sides ignore fields that they do not know, and a new field needs a default, so that versions can differ.
"""

from agents.protocol.base import *
from agents.protocol.clusters import *
from agents.protocol.door import *
from agents.protocol.enrolment import *
from agents.protocol.fences import *
from agents.protocol.images import *
from agents.protocol.inventory import *
from agents.protocol.launch import *
from agents.protocol.logs import *
from agents.protocol.network import *
from agents.protocol.readings import *
from agents.protocol.surveys import *
from agents.protocol.sync import *
from agents.protocol.volumes import *
