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
      <arg type="s" direction="out"/>
    </method>
    <method name="ListProtocols">
      <arg type="a(ssib)" direction="out"/>
    </method>
    <method name="RemoveProtocol">
      <arg name="id" type="s" direction="in"/>
    </method>
  </interface>
</node>
