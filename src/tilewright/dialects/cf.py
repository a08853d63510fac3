"""The cf dialect's assertion."""

from tilewright.text import fields
from tilewright.text.format import define

define("cf.assert", "$arg `,` $msg attr-dict", operands="arg:i1", attributes={"msg": fields.STRING})
