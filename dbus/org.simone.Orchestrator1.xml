<node>
  <interface name="org.simone.Orchestrator1">
    <method name="Status">
      <arg type="(ua{ss}as)" direction="out"/>
    </method>
    <method name="OpenChannel">
      <arg type="h" direction="out"/>
    </method>
    <method name="AddProtocol">
      <arg name="file" type="s" direction="in"/>
      <arg name="text" type="s" direction="in"/>
      <arg type="(sssibbasa{ss})" direction="out"/>
      <arg type="u" direction="out"/>
    </method>
    <method name="ListProtocols">
      <arg type="a(sssibbasa{ss})" direction="out"/>
    </method>
    <method name="ShowProtocol">
      <arg name="id" type="s" direction="in"/>
      <arg type="a(sssibbasa{ss})" direction="out"/>
      <arg type="a(ssss)" direction="out"/>
    </method>
    <method name="EnableProtocol">
      <arg name="id" type="s" direction="in"/>
      <arg name="enabled" type="b" direction="in"/>
    </method>
    <method name="RemoveProtocol">
      <arg name="id" type="s" direction="in"/>
    </method>
    <method name="ExplainProtocols">
      <arg name="case" type="s" direction="in"/>
      <arg type="s" direction="out"/>
    </method>
  </interface>
</node>
