<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" gp_index="1" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x3" complete_nodeset="0x3" allowed_cpuset="0xf" allowed_nodeset="0x3">
    <object type="Package" gp_index="2" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" gp_index="3" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" gp_index="4" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" gp_index="5" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" gp_index="6" bridge_type="0-1" depth="0" bridge_pci="0000:[00-7f]">
        <object type="Bridge" gp_index="7" bridge_type="1-1" depth="1" bridge_pci="0000:[11-12]" pci_busid="0000:00:01.0" pci_type="0604 [1000:c010] [0000:0000] 00">
          <object type="PCIDev" gp_index="8" pci_busid="0000:11:00.0" pci_type="0302 [10de:0000] [0000:0000] 00"/>
          <object type="PCIDev" gp_index="9" pci_busid="0000:12:00.0" pci_type="0302 [10de:0000] [0000:0000] 00"/>
        </object>
        <object type="Bridge" gp_index="10" bridge_type="1-1" depth="1" bridge_pci="0000:[21-22]" pci_busid="0000:00:02.0" pci_type="0604 [1000:c010] [0000:0000] 00">
          <object type="PCIDev" gp_index="11" pci_busid="0000:21:00.0" pci_type="0302 [10de:0000] [0000:0000] 00"/>
          <object type="PCIDev" gp_index="12" pci_busid="0000:22:00.0" pci_type="0302 [10de:0000] [0000:0000] 00"/>
        </object>
      </object>
    </object>
    <object type="Package" gp_index="13" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" gp_index="14" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" gp_index="15" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" gp_index="16" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" gp_index="17" bridge_type="0-1" depth="0" bridge_pci="0000:[80-ff]">
        <object type="Bridge" gp_index="18" bridge_type="1-1" depth="1" bridge_pci="0000:[91-92]" pci_busid="0000:80:01.0" pci_type="0604 [1000:c010] [0000:0000] 00">
          <object type="PCIDev" gp_index="19" pci_busid="0000:91:00.0" pci_type="0302 [10de:0000] [0000:0000] 00"/>
          <object type="PCIDev" gp_index="20" pci_busid="0000:92:00.0" pci_type="0302 [10de:0000] [0000:0000] 00"/>
        </object>
        <object type="Bridge" gp_index="21" bridge_type="1-1" depth="1" bridge_pci="0000:[a1-a2]" pci_busid="0000:80:02.0" pci_type="0604 [1000:c010] [0000:0000] 00">
          <object type="PCIDev" gp_index="22" pci_busid="0000:a1:00.0" pci_type="0302 [10de:0000] [0000:0000] 00"/>
          <object type="PCIDev" gp_index="23" pci_busid="0000:a2:00.0" pci_type="0302 [10de:0000] [0000:0000] 00"/>
        </object>
      </object>
    </object>
  </object>
</topology>
