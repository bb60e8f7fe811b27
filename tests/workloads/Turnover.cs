// Runs collectible code, frees it, and runs code of another name in its place, many times a second.
// Usage: Turnover dynamic|assembly [die]. It begins when a file named "go-PID" appears.
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

static class Turnover
{
    static bool isDynamic;
    // A heap of dynamic methods is given up once it is empty, and the next one lies elsewhere.
    static Func<long, long> keepsCodeHeap;

    [MethodImpl(MethodImplOptions.NoOptimization)]
    static void Main(string[] arguments)
    {
        isDynamic = arguments[0] == "dynamic";
        keepsCodeHeap = Make("Kept");
        keepsCodeHeap(1);
        Console.WriteLine("ready");
        while (!File.Exists($"go-{Environment.ProcessId}")) Thread.Sleep(10);
        for (int round = 0; ; round++)
        {
            if (round % 3 == 0) CallsApple(); else CallsPear();
            Collect();
            if (round == 3) Console.WriteLine("turning");
            if (round == 6 && arguments.Length > 1) DieInSuccessor();
        }
    }

    // A runtime that has been quiet sends its next events 100 ms after the first. So Apple's end is never told.
    [MethodImpl(MethodImplOptions.NoOptimization)]
    static void DieInSuccessor()
    {
        raise(0);
        CallsApple();
        Thread.Sleep(400);
        Collect();
        CallsPear();
        raise(9);
    }

    // Code is freed a few collections after its last use.
    static void Collect()
    {
        for (int i = 0; i < 4; i++)
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
    }

    [DllImport("libc")]
    static extern int raise(int signal);

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long CallsApple() => Make("Apple")(10_000_000) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long CallsPear() => Make("Pear")(10_000_000) + 1;

    static Func<long, long> Make(string name)
    {
        if (isDynamic)
        {
            var method = new DynamicMethod(name, typeof(long), new[] { typeof(long) });
            EmitCountdown(method.GetILGenerator());
            return method.CreateDelegate<Func<long, long>>();
        }
        var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Fruit"), AssemblyBuilderAccess.RunAndCollect);
        var type = assembly.DefineDynamicModule("Fruit").DefineType("Fruit");
        EmitCountdown(type.DefineMethod(name, MethodAttributes.Public | MethodAttributes.Static, typeof(long), new[] { typeof(long) }).GetILGenerator());
        return type.CreateType().GetMethod(name).CreateDelegate<Func<long, long>>();
    }

    static void EmitCountdown(ILGenerator il)
    {
        Label again = il.DefineLabel();
        il.MarkLabel(again);
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Ldc_I8, 1L);
        il.Emit(OpCodes.Sub);
        il.Emit(OpCodes.Dup);
        il.Emit(OpCodes.Starg_S, (byte)0);
        il.Emit(OpCodes.Brtrue, again);
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Ret);
    }
}
