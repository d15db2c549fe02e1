"""The module's MRML nodes, by role (such as "registration/midp"), and its scene parameters.

Saved scenes store the roles and the parameter names, so they must not change.
"""

import json
from typing import Any

import slicer

MODULE_NAME = "TumorForecast"
Node = Any
"""A vtkMRMLNode, or None where a lookup finds none."""


class NodeRegistry:
    """A view of the module's parameter node, which is saved, loaded and closed with the scene."""

    @property
    def parameter_node(self) -> Node:
        node, is_new = get_or_create_singleton("vtkMRMLScriptedModuleNode", MODULE_NAME)
        if is_new:
            node.SetAttribute("ModuleName", MODULE_NAME)
        return node

    def get_parameter(self, name: str, default: Any = None) -> Any:
        """Return the JSON value that is stored as `name`, or `default`."""
        text = self.parameter_node.GetParameter(name)
        return json.loads(bytes.fromhex(text)) if text else default

    def set_parameter(self, name: str, value: Any) -> None:
        """Store a JSON value as `name`. None clears it."""
        # Hex encoding keeps the quotes and separators of paths out of the scene file's XML.
        text = "" if value is None else json.dumps(value).encode().hex()
        self.parameter_node.SetParameter(name, text)

    def __getitem__(self, role: str) -> Node:
        """Return the node with `role`, or None."""
        return self.parameter_node.GetNodeReference(role)

    def add_node(self, role: str, class_name: str, name: str) -> Node:
        """Add a node to the scene, replacing the nodes at and below `role`."""
        self.remove_nodes(role)
        node = slicer.mrmlScene.AddNewNodeByClass(class_name, name)
        self.parameter_node.SetNodeReferenceID(role, node.GetID())
        return node

    def list_roles(self, prefix: str = "") -> list[str]:
        """List the roles at and below `prefix` that have a node."""
        node = self.parameter_node
        roles = map(node.GetNthNodeReferenceRole, range(node.GetNumberOfNodeReferenceRoles()))
        return [
            role
            for role in roles
            if (not prefix or f"{role}/".startswith(f"{prefix}/")) and self[role] is not None
        ]

    def list_nodes(self, prefix: str = "") -> list[Node]:
        return [self[role] for role in self.list_roles(prefix)]

    def remove_nodes(self, prefix: str = "") -> None:
        """Remove the nodes at and below `prefix` from the scene."""
        remove_from_scene([self.release_node(role) for role in self.list_roles(prefix)])

    def release_node(self, role: str) -> Node:
        """Unregister the node with `role` and return it. It stays in the scene."""
        node = self[role]
        self.parameter_node.RemoveNodeReferenceIDs(role)
        return node


def get_lesion_role(role: str, lesion_index: int) -> str:
    """Return `role` for the first lesion, and a role below it for each other one."""
    return f"{role}/lesion{lesion_index}" if lesion_index else role


def get_or_create_singleton(class_name: str, tag: str) -> tuple[Node, bool]:
    """Return the scene's singleton node with `tag`, and whether it was created."""
    node = slicer.mrmlScene.GetSingletonNode(tag, class_name)
    if node is not None:
        return node, False
    node = getattr(slicer, class_name)()
    node.Reset(slicer.mrmlScene.GetDefaultNodeByClass(class_name))
    node.SetSingletonTag(tag)
    node.SetName(tag)
    return slicer.mrmlScene.AddNode(node), True


def remove_from_scene(nodes: list[Node]) -> None:
    """Remove `nodes` with their display and storage nodes."""
    # Sequence browsers go first, or they recreate the proxy nodes that are removed.
    for node in sorted(nodes, key=lambda node: not node.IsA("vtkMRMLSequenceBrowserNode")):
        if node.GetScene() is None:
            continue
        dependents = [
            node.GetNthNodeReference(role, index)
            for role in ("display", "storage")
            for index in range(node.GetNumberOfNodeReferences(role))
        ]
        for item in (node, *dependents):
            if item is not None and item.GetScene() is not None:
                slicer.mrmlScene.RemoveNode(item)
