; The Windows installer, for Inno Setup 6. packaging/build_bundle.py defines Version and Bundle.

[Setup]
AppId=qpi-studio
AppName=QPI Studio
AppVersion={#Version}
DefaultDirName={autopf}\QPI Studio
DisableProgramGroupPage=yes
; Lab accounts seldom have an administrator's rights.
PrivilegesRequired=lowest
PrivilegesRequiredOverridesAllowed=dialog
ArchitecturesAllowed=x64compatible
ArchitecturesInstallIn64BitMode=x64compatible
MinVersion=10.0.17763
ChangesAssociations=yes
UninstallDisplayIcon={app}\QPI Studio.exe
SolidCompression=yes

[Tasks]
Name: "desktop"; Description: "Put an icon on the desktop"; Flags: unchecked
; Off at first, since the microscope's own viewer may have them.
Name: "measurements"; Description: "Open .3ds, .sxm and .sm4 files by double-click"; Flags: unchecked

[InstallDelete]
; An older release's libraries must not mix with these.
Type: filesandordirs; Name: "{app}\_internal"

[Files]
Source: "{#Bundle}\*"; DestDir: "{app}"; Flags: recursesubdirs ignoreversion

[Icons]
Name: "{autoprograms}\QPI Studio"; Filename: "{app}\QPI Studio.exe"
Name: "{autodesktop}\QPI Studio"; Filename: "{app}\QPI Studio.exe"; Tasks: desktop

[Registry]
Root: HKA; Subkey: "Software\Classes\QPIStudio.File"; ValueType: string; ValueData: "QPI Studio file"; Flags: uninsdeletekey
Root: HKA; Subkey: "Software\Classes\QPIStudio.File\DefaultIcon"; ValueType: string; ValueData: "{app}\QPI Studio.exe,0"
Root: HKA; Subkey: "Software\Classes\QPIStudio.File\shell\open\command"; ValueType: string; ValueData: """{app}\QPI Studio.exe"" open ""%1"""
Root: HKA; Subkey: "Software\Classes\.qpis"; ValueType: string; ValueData: "QPIStudio.File"; Flags: uninsdeletekey
Root: HKA; Subkey: "Software\Classes\.3ds\OpenWithProgids"; ValueType: string; ValueName: "QPIStudio.File"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.sxm\OpenWithProgids"; ValueType: string; ValueName: "QPIStudio.File"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.sm4\OpenWithProgids"; ValueType: string; ValueName: "QPIStudio.File"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.3ds"; ValueType: string; ValueData: "QPIStudio.File"; Flags: uninsdeletevalue; Tasks: measurements
Root: HKA; Subkey: "Software\Classes\.sxm"; ValueType: string; ValueData: "QPIStudio.File"; Flags: uninsdeletevalue; Tasks: measurements
Root: HKA; Subkey: "Software\Classes\.sm4"; ValueType: string; ValueData: "QPIStudio.File"; Flags: uninsdeletevalue; Tasks: measurements

[Run]
Filename: "{app}\QPI Studio.exe"; Parameters: "demo"; Description: "Open the demo"; Flags: postinstall nowait skipifsilent
